//! The parsers of `/proc`, on arbitrary and on mutated bytes. `PROPTEST_CASES` makes a longer run.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reaper::files::holders::{FileId, Wanted};
use reaper::proc::limits::{LABELS, Slot, Tag, UNLIMITED};
use reaper::proc::pattern::{Patterns, arguments};
use reaper::proc::process::Awaited;
use reaper::proc::stat::Stat;
use reaper::proc::{environ, procfs};

fn stat_line(comm: &[u8], ppid: i32, start: u64) -> Vec<u8> {
    let rest = format!(
        ") S {ppid} 7 8 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 3 0 {start} 4096 55 18446744073709551615 \
         1 1 1 0 0 0 2 16384 512 1 0 0 17 1 0 0 0 0 0 1 1 1 1 1 1 1 0\n"
    );
    [b"42 (", comm, rest.as_bytes()].concat()
}

/// This process's own files, with some bytes replaced and the end cut off.
fn mutated() -> impl Strategy<Value = Vec<u8>> {
    let files = ["stat", "limits", "maps", "status", "cmdline"];
    let originals = files.map(|name| std::fs::read(format!("/proc/self/{name}")).unwrap());
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"() \n\0:-/9"[..])];
    (0..files.len(), vec((any::<usize>(), byte), 0..8), any::<usize>()).prop_map(
        move |(file, changes, cut)| {
            let mut text = originals[file].clone();
            let size = text.len();
            changes.into_iter().for_each(|(at, byte)| text[at % size] = byte);
            text.truncate(cut % (2 * size));
            text
        },
    )
}

fn damaged() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..200), mutated()]
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

fn patterns(texts: &[&str]) -> Patterns {
    Patterns::new(&texts.iter().map(|text| text.as_bytes().to_vec()).collect::<Vec<_>>()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_comm_is_read_back(comm in vec(any::<u8>(), 0..64), ppid in 0..i32::MAX, start: u64) {
        let stat = Stat::parse(&stat_line(&comm, ppid, start)).unwrap();
        prop_assert_eq!((stat.pid, stat.comm, stat.state, stat.ppid, stat.start), (42, comm, b'S', ppid, start));
        prop_assert_eq!((stat.pgid, stat.sid, stat.threads, stat.rss_pages), (7, 8, 3, 55));
        prop_assert_eq!((stat.blocked, stat.ignored, stat.handled, stat.is_process), (2, 16384, 512, true));
    }

    #[test]
    fn damaged_files_give_sane_values_or_none(text in damaged()) {
        prop_assert!(Stat::parse(&text).is_none_or(|stat| stat.pid >= 0 && stat.ppid >= 0 && stat.sid >= 0));
        prop_assert!(procfs::pids(&text).all(|pid| pid >= 0));
        let is_in_text = |value: u64| String::from_utf8_lossy(&text).contains(&value.to_string());
        prop_assert!(Slot::Mark.parse(&text).is_none_or(|mark| mark == UNLIMITED || is_in_text(mark)));
        prop_assert!(environ::parse(&text, &[b"A".to_vec()]).is_none_or(|values| values.len() == 1));
        prop_assert!(text.starts_with(&arguments(&text).join(&0)));
        prop_assert!(patterns(&["no-such", "no/such"]).matching(&text, &text).is_empty());
    }

    #[test]
    fn among_damaged_lines_only_its_own_gives_a_mark(text in damaged(), mark in LABELS) {
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"Max file locks"));
        let others = lines.collect::<Vec<_>>().join(&b'\n');
        prop_assert_eq!(Slot::Mark.parse(&others), None);
        let own = format!("\nMax file locks            {mark}  unlimited            locks     \n");
        prop_assert_eq!(Slot::Mark.parse(&[&others, own.as_bytes()].concat()), Some(mark));
    }

    #[test]
    fn among_damaged_lines_only_its_own_maps_a_file(text in damaged()) {
        let (mut wanted, inode) = (Wanted::default(), 987_654_321_987_654_321);
        wanted.insert(3, b"/seg", &[FileId::Inode { device: rustix::fs::makedev(0, 0x2a), inode }]);
        prop_assert!(wanted.mapped(lines(&text)).is_empty());
        let own = format!("\n1-2 rw-s 0 00:2a {inode}    /seg\n");
        prop_assert!(wanted.mapped(lines(&[&text, own.as_bytes()].concat())).contains(&3));
    }

    #[test]
    fn any_pattern_is_compiled_or_refused(text in r"[a-cA\\.*+?|()\[\]{}^$/1é-]{0,12}", stray in vec(128..=255u8, 0..2)) {
        if let Ok(patterns) = Patterns::new(&[[text.as_bytes(), &stray].concat()]) {
            prop_assert!(patterns.matching(b"", b"").is_empty());
        }
    }

    #[test]
    fn a_tag_survives_its_encoding(ladder: u32, by_stop: bool, signal_sent in prop::option::of((1..=64, 1..1 << 22))) {
        let tag = Tag { ladder, by_stop, signal_sent };
        prop_assert!(LABELS.contains(&tag.encode()));
        prop_assert_eq!(Tag::decode(tag.encode()), Some(tag));
    }
}

/// Running jobs carry these values across upgrades.
#[test]
fn tags_keep_their_released_layout() {
    let tag = Tag { ladder: 0xabcd, by_stop: true, signal_sent: Some((15, 0x1234)) };
    assert_eq!(Tag::decode(0x63c0_1234_0000_abcd), Some(tag));
    assert_eq!([200_000, i64::MAX as u64, UNLIMITED].map(Tag::decode), [None; 3]);
}

#[test]
fn a_wait_is_told_from_other_system_calls() {
    let awaited =
        |call: libc::c_long, arguments: &str| Awaited::parse(format!("{call} {arguments} 0x0\n").as_bytes());
    assert_eq!(awaited(libc::SYS_wait4, "0x2a"), Awaited::Child(42));
    assert_eq!(awaited(libc::SYS_wait4, "0xffffffffffffffff"), Awaited::AnyChild);
    assert_eq!(awaited(libc::SYS_waitid, "0x1 0x2a"), Awaited::Child(42));
    assert_eq!(awaited(libc::SYS_waitid, "0x3 0x2a"), Awaited::AnyChild);
    assert_eq!([awaited(libc::SYS_read, "0x2a"), Awaited::parse(b"running\n")], [Awaited::Nothing; 2]);
}

#[test]
fn a_cut_or_released_stat_is_no_process() {
    let line = stat_line(b"x", 1, 5);
    assert!((0..80).all(|size| Stat::parse(&line[..size]).is_none()));
    assert_eq!(Stat::parse(&stat_line(b"x", -1, 5)), None);
}

#[test]
fn only_the_executables_own_folder_is_hidden() {
    let vllm = patterns(&["vllm"]);
    let finds = |cmdline: &str| !vllm.matching(b"python", cmdline.as_bytes()).is_empty();
    assert!(!finds("/opt/vllm-env/bin/python\0/opt/vllm-env/bin/jupyter\0"));
    assert!(!finds("/my vllm/bin/python\0x\0") && !finds("vllm-env/python x.py\0\0\0"));
    assert!(finds("/opt/env/bin/python\0/opt/env/bin/vllm\0") && finds("/bin/python /srv/vllm/x.py"));
    assert!(finds("VLLM::Worker /dev/x\0\0"));
}

#[test]
fn a_mapping_counts_by_device_or_by_name() {
    let mut wanted = Wanted::default();
    wanted.insert(3, b"/tmp/seg", &[FileId::Inode { device: rustix::fs::makedev(0, 0x2a), inode: 9 }]);
    let uses = |device: &str, name: &str| {
        !wanted.mapped([format!("1-2 rw-s 0 {device} 9    {name}").as_bytes()]).is_empty()
    };
    assert!(
        uses("00:2a", "/elsewhere (deleted)") && uses("00:1f", "/tmp/seg") && !uses("00:1f", "/usr/lib/x")
    );
}

#[test]
fn a_wiped_environment_is_not_an_empty_answer() {
    let read = |text: &[u8]| environ::parse(text, &[b"JOB".to_vec()]);
    assert_eq!(read(b"A=1\0JOBS=2\0JOB=3\0"), Some(vec![Some(b"3".to_vec())]));
    assert_eq!(read(b"A=1\0"), Some(vec![None]));
    assert_eq!([read(b""), read(b"tle --x=1\0\0\0\0")], [None, None]);
}
