// Idle processes to measure on, and the kernel's floor: each job with no parsing and no safety check.
//
//   native crowd SHAPE COUNT [WORD...]   starts a daemon of COUNT processes and prints its root's pid
//   native large MIB                     starts a daemon that fills so much memory and ignores TERM
//   native match | walk PID | stop PID | kill PID    prints the milliseconds that the job took
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int ready[2], proc, pids[1 << 17];
static atomic_int listed, taken, listing = 1;

static void *rest(void *unused) {
  for (;;) pause();
  return unused;
}

static int forked(void) {
  pid_t child = fork();
  if (child < 0) write(ready[1], "!", 1), rest(NULL);
  return child == 0;
}

static void leave(int signal) { _exit(0); }

// Process n of a tree has the children n * width + 1 and on. Chains and crowds of orphans are trees too.
static void crowd(const char *shape, long count) {
  int orphans = !strcmp(shape, "orphans");
  int wrappers = !strcmp(shape, "wrappers");
  long width = !strcmp(shape, "flat") || orphans ? count : !strcmp(shape, "deep") || wrappers ? 1 : 8, own = 0;
  if (wrappers || !strcmp(shape, "handlers")) signal(SIGTERM, leave);
  for (long next = 1; next < count && next <= own * width + width; next++)
    if (forked()) {
      own = next, next = own * width;
      if (orphans) setsid();
    }
  if (wrappers && own < count - 1) close(ready[1]), wait(NULL), rest(NULL);
  if (orphans && own == 0) _exit(0);
  if (!strcmp(shape, "users") && own % 4) setuid(60000 + own % 4);
  pthread_t thread;
  pthread_attr_t small;
  pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 16);
  for (int i = 0; !strcmp(shape, "threads") && own % 32 == 0 && i < 32; i++) pthread_create(&thread, &small, rest, NULL);
}

static void large(long mebibytes) {
  signal(SIGTERM, SIG_IGN);
  char *memory = mmap(NULL, mebibytes << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, mebibytes << 20, MADV_NOHUGEPAGE);
  memset(memory, 1, mebibytes << 20);
}

static long load(const char *format, int pid, char *text, long size) {
  char path[64];
  snprintf(path, sizeof path, format, pid, pid);
  int file = openat(proc, path, O_RDONLY);
  long got = read(file, text, size - 1);
  close(file);
  text[got = got < 0 ? 0 : got] = 0;
  return got;
}

static void *read_names(void *unused) {
  char text[4096];
  for (;;) {
    int at = taken++;
    while (at >= listed && listing) sched_yield();
    if (at >= listed) return unused;
    load("%d/comm", pids[at], text, sizeof text), load("%d/cmdline", pids[at], text, sizeof text);
  }
}

static void match(void) {
  pthread_t threads[8];
  long helpers = sysconf(_SC_NPROCESSORS_ONLN) - 1;
  helpers = helpers > 7 ? 7 : helpers;
  for (int i = 0; i < helpers; i++) pthread_create(&threads[i], NULL, read_names, NULL);
  DIR *all = opendir("/proc");
  for (struct dirent *entry; (entry = readdir(all));)
    if ((pids[listed] = atoi(entry->d_name))) listed++;
  listing = 0;
  read_names(NULL);
  for (int i = 0; i < helpers; i++) pthread_join(threads[i], NULL);
}

static void walk(int root) {
  char text[4096];
  pids[listed++] = root;
  for (int at = 0; at < listed; at++) {
    load("%d/task/%d/children", pids[at], text, sizeof text);
    for (char *word = text; (pids[listed] = strtol(word, &word, 10));) listed++;
  }
}

static void stop(int root, int signal) {
  walk(root);
  for (int at = 0; at < listed; at++) kill(pids[at], signal);
  for (int at = listed - 1; at >= 0; at--) {
    struct pollfd exited = {syscall(SYS_pidfd_open, pids[at], 0), POLLIN, 0};
    if (signal == SIGKILL) syscall(448 /* process_mrelease */, exited.fd, 0);
    if (exited.fd >= 0) poll(&exited, 1, 30000), close(exited.fd);
  }
}

int main(int count, char **words) {
  const char *job = count > 1 ? words[1] : "";
  int number = count > 2 ? atoi(words[2]) : 0;
  if ((!strcmp(job, "crowd") && count > 3) || (!strcmp(job, "large") && number)) {
    pipe(ready);
    pid_t root = fork();
    if (root == 0) {
      setsid(), close(1), close(2), close(ready[0]);
      number ? large(number) : crowd(words[2], atol(words[3]));
      close(ready[1]), rest(NULL);
    }
    close(ready[1]);
    if (root < 0 || read(ready[0], &number, 1)) return fputs("native: cannot fork\n", stderr), 1;
    return printf("%d\n", root), 0;
  }
  struct timespec began, ended;
  proc = open("/proc", O_PATH);
  clock_gettime(CLOCK_MONOTONIC, &began);
  if (!strcmp(job, "match")) match();
  else if (number <= 1) return fputs("native: see the head of native.c\n", stderr), 2;
  else if (!strcmp(job, "walk")) walk(number);
  else stop(number, !strcmp(job, "kill") ? SIGKILL : SIGTERM);
  clock_gettime(CLOCK_MONOTONIC, &ended);
  printf("%f\n", (ended.tv_sec - began.tv_sec) * 1e3 + (ended.tv_nsec - began.tv_nsec) / 1e6);
}
