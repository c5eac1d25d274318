//! Patterns, and the command line as they see it.

use crate::error::{Error, Result};
use regex::bytes::{RegexSet, RegexSetBuilder};
use std::borrow::Cow;
use std::fmt::Write;

pub const MOST_PATTERNS: usize = 256;
pub const LONGEST_PATTERN: usize = 4096;
const MOST_COMPILED_BYTES: usize = 2 << 20;

/// What is left of `"$A $B"`, `"$A/"` or `"$A-$B"` when the variables are unset.
const BLANKS: [&str; 4] = ["", " ", "/", "-"];
/// Texts with no letter in common. What matches them all does not single anything out.
const PROBES: [&str; 3] = ["abcdefghi", "jklmnopqr", "stuvwxyz"];

/// Patterns that are shown the same text, with their places in the caller's list.
#[derive(Clone)]
struct Group {
    set: RegexSet,
    places: Vec<usize>,
    sees_folder: bool,
}

#[derive(Clone, Default)]
pub struct Patterns(Vec<Group>);

impl Patterns {
    pub fn new(patterns: &[Vec<u8>]) -> Result<Self> {
        if patterns.len() > MOST_PATTERNS {
            return Err(Error::Input(format!(
                "{} patterns are too many: the limit is {MOST_PATTERNS}",
                patterns.len()
            )));
        }
        if let Some(long) = patterns.iter().find(|pattern| pattern.len() > LONGEST_PATTERN) {
            let size = long.len();
            return Err(Error::Input(format!(
                "a pattern of {size} bytes is too long: the limit is {LONGEST_PATTERN}"
            )));
        }
        let refuse = |place: usize, why: &str| {
            Error::Input(format!("pattern '{}' {why}", String::from_utf8_lossy(&patterns[place])))
        };
        let mut groups = Vec::new();
        for sees_folder in [false, true] {
            let places: Vec<_> =
                (0..patterns.len()).filter(|&at| patterns[at].contains(&b'/') == sees_folder).collect();
            if places.is_empty() {
                continue;
            }
            let set = compile(places.iter().map(|&at| &patterns[at])).map_err(|error| {
                let regex::Error::Syntax(_) = error else {
                    return Error::Input(format!("the patterns are too complex: {error}"));
                };
                let culprit =
                    places.iter().find(|&&at| compile([&patterns[at]]).is_err()).unwrap_or(&places[0]);
                let text = error.to_string();
                let cause = text.rsplit("error: ").next().unwrap_or_default();
                refuse(*culprit, &format!("is not a valid regular expression: {cause}"))
            })?;
            let blank = BLANKS.map(|blank| set.matches(blank.as_bytes()));
            let probed = PROBES.map(|probe| set.matches(probe.repeat(8).as_bytes()));
            let too_wide =
                |&at: &usize| blank.iter().any(|m| m.matched(at)) || probed.iter().all(|m| m.matched(at));
            if let Some(at) = (0..places.len()).find(too_wide) {
                return Err(refuse(places[at], "matches every process; is a shell variable unset?"));
            }
            groups.push(Group { set, places, sees_folder });
        }
        Ok(Self(groups))
    }

    /// Matches what any of `all` does. The places that it gives mean nothing.
    pub fn any_of<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(all.into_iter().flat_map(|patterns| patterns.0.clone()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The places of the patterns that match, in order. `cmdline` is the content of that file.
    pub fn matching(&self, comm: &[u8], cmdline: &[u8]) -> Vec<usize> {
        let line: Vec<u8> =
            trimmed(cmdline).iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
        let mut places = Vec::new();
        for group in &self.0 {
            let line = if group.sees_folder { Cow::from(&line) } else { without_folder(cmdline, &line) };
            for text in [comm, &line] {
                if group.set.is_match(text) {
                    places.extend(group.set.matches(text).into_iter().map(|at| group.places[at]));
                }
            }
        }
        places.sort_unstable();
        places.dedup();
        places
    }
}

fn compile<'a>(
    patterns: impl IntoIterator<Item = &'a Vec<u8>>,
) -> std::result::Result<RegexSet, regex::Error> {
    RegexSetBuilder::new(patterns.into_iter().map(|pattern| source(pattern)))
        .unicode(false)
        .dot_matches_new_line(true)
        .size_limit(MOST_COMPILED_BYTES)
        .build()
}

/// The expression for a pattern: one with no capital, escapes such as `\S` aside, ignores case.
fn source(pattern: &[u8]) -> String {
    let mut escaped = false;
    let has_capital = pattern.iter().any(|&byte| {
        let capital = !escaped && byte.is_ascii_uppercase();
        escaped = !escaped && byte == b'\\';
        capital
    });
    let mut source = String::from(if has_capital { "(?-i)" } else { "(?i)" });
    for chunk in pattern.utf8_chunks() {
        source += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(source, r"\x{byte:02x}");
        }
    }
    source
}

/// A new title is padded with NULs to the length of what it replaced.
fn trimmed(cmdline: &[u8]) -> &[u8] {
    &cmdline[..cmdline.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

pub fn arguments(cmdline: &[u8]) -> Vec<&[u8]> {
    match trimmed(cmdline) {
        [] => Vec::new(),
        text => text.split(|&byte| byte == 0).collect(),
    }
}

/// Takes the executable's folder off every word of `line` that starts with it.
fn without_folder<'a>(cmdline: &[u8], line: &'a [u8]) -> Cow<'a, [u8]> {
    let first_word = &line[..memchr::memchr(b' ', line).unwrap_or(line.len())];
    if !first_word.contains(&b'/') {
        return line.into();
    }
    // A path may hold spaces, but where there is a single argument, it is a title that does.
    let program = memchr::memchr(0, &cmdline[..line.len()]).map_or(first_word, |end| &line[..end]);
    let folder = &program[..memchr::memrchr(b'/', program).map_or(0, |slash| slash + 1)];
    let mut shown = Vec::with_capacity(line.len());
    let mut rest = line;
    while !rest.is_empty() {
        rest = rest.strip_prefix(folder).unwrap_or(rest);
        let (word, after) = rest.split_at(memchr::memchr(b' ', rest).map_or(rest.len(), |space| space + 1));
        shown.extend_from_slice(word);
        rest = after;
    }
    shown.into()
}
