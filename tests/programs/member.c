// usage: member ROLE. A process that takes one-letter orders on standard input, a pipe that all of its
// descendants share, so that whichever reads an order carries it out. A bystander exits on any signal.
// Descriptor 3 is a pipe that is never written: it closes when the last of them has died.
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void report(int signal) { _exit(99); }

int main(int count, char **words) {
  static char *no_environment[] = {NULL};
  if (!strcmp(words[1], "bystander")) {
    signal(SIGTERM, report), signal(SIGCONT, report);
    for (;;) pause();
  }
  for (char order; read(0, &order, 1) == 1;) switch (order) {
      case 'f': fork(); break;
      case 'b': for (int i = 0; i < 4 && fork() > 0; i++); break;
      case 'd': if (fork() == 0 && (setsid(), fork())) _exit(0); break;
      case 's': setsid(); break;
      // A parent that left its children in the bystanders' group would orphan that group by its exit,
      // and the kernel signals all of an orphaned group that has a stopped member.
      case 'g': if (waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT)) setpgid(0, 0); break;
      case 'e': execve("/proc/self/exe", words, no_environment); break;
      case 't': prctl(PR_SET_NAME, "a) b\n"), memset(words[0], 'x', strlen(words[0])); break;
      case 'z': raise(SIGSTOP); break;
      case 'i': signal(SIGTERM, SIG_IGN); break;
      case 'x': _exit(0);
    }
  for (;;) pause();
}
