//! The parser of `/proc/PID/stat`. It needs only `std`, because the helper program shares it.

const PF_FORKNOEXEC: u64 = 0x40;
const PF_KTHREAD: u64 = 0x0020_0000;

#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub pid: i32,
    pub comm: Vec<u8>,
    pub state: u8,
    pub ppid: i32,
    pub pgid: i32,
    pub sid: i32,
    pub has_terminal: bool,
    /// Its group is the foreground job of its terminal.
    pub in_foreground: bool,
    /// It still runs its parent's program.
    pub only_forked: bool,
    pub kernel_thread: bool,
    /// Minor page faults.
    pub faults: u64,
    /// Clock ticks of processor time, outside the kernel and inside it.
    pub user_ticks: u64,
    pub kernel_ticks: u64,
    pub threads: u32,
    /// Clock ticks between boot and the start of the process.
    pub start: u64,
    pub rss_pages: u64,
    /// Bit `n - 1` stands for signal `n`, up to 31.
    pub blocked: u32,
    pub ignored: u32,
    pub handled: u32,
    /// Of a zombie, as `waitpid` will give it. It reads 0 to a caller who may not trace the process.
    pub exit_code: Option<i32>,
    /// False for a thread other than the main one, which `/proc` also answers for.
    pub is_process: bool,
}

impl Stat {
    /// Returns `None` for anything but a whole line, and for a task that is being released.
    pub fn parse(line: &[u8]) -> Option<Self> {
        // comm may hold any byte, so it ends at the last parenthesis.
        let open = line.iter().position(|&byte| byte == b'(')?;
        let close = line.iter().rposition(|&byte| byte == b')')?;
        let mut rest = line.get(close + 2..)?.split(|&byte| byte == b' ');
        let fields: [&[u8]; 36] = std::array::from_fn(|_| rest.next().unwrap_or_default());
        let field = |number_in_manual: usize| fields[number_in_manual - 3];
        let id = |text: &[u8]| i32::try_from(number(text)?).ok();
        Some(Self {
            pid: id(line[..open].trim_ascii_end())?,
            comm: line.get(open + 1..close)?.to_vec(),
            state: *field(3).first()?,
            ppid: id(field(4))?,
            pgid: id(field(5))?,
            sid: id(field(6))?,
            has_terminal: field(7) != b"0",
            in_foreground: field(7) != b"0" && field(8) == field(5),
            only_forked: number(field(9))? & PF_FORKNOEXEC != 0,
            kernel_thread: number(field(9))? & PF_KTHREAD != 0,
            faults: number(field(10))?,
            user_ticks: number(field(14))?,
            kernel_ticks: number(field(15))?,
            threads: u32::try_from(number(field(20))?).ok()?,
            start: number(field(22))?,
            rss_pages: number(field(24))?,
            blocked: number(field(32))? as u32,
            ignored: number(field(33))? as u32,
            handled: number(field(34))? as u32,
            exit_code: if field(3) == b"Z" {
                rest.nth(52 - 39).and_then(|it| id(it.trim_ascii_end()))
            } else {
                None
            },
            is_process: field(38) != b"-1",
        })
    }

    /// Reads by path, so it may be of any holder of the pid.
    pub fn of(pid: i32) -> Option<Self> {
        Self::parse(&std::fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn handles(&self, signal: i32) -> bool {
        has(self.handled, signal)
    }

    pub fn blocks(&self, signal: i32) -> bool {
        has(self.blocked, signal)
    }

    pub fn ignores(&self, signal: i32) -> bool {
        has(self.ignored, signal)
    }

    /// Running, ready to run, or in a wait that most signals do not end.
    pub fn is_busy(&self) -> bool {
        matches!(self.state, b'R' | b'D')
    }

    pub fn main_thread_exited(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    /// A zombie is dead, unless other threads run on.
    pub fn is_dead(&self) -> bool {
        self.main_thread_exited() && self.threads <= 1
    }
}

fn has(set: u32, signal: i32) -> bool {
    (1..=31).contains(&signal) && set >> (signal - 1) & 1 == 1
}

/// Reads plain decimal digits.
pub fn number(text: &[u8]) -> Option<u64> {
    if text.is_empty() {
        return None;
    }
    text.iter()
        .try_fold(0u64, |sum, &byte| sum.checked_mul(10)?.checked_add((byte as char).to_digit(10)?.into()))
}
