//! Users' names, made fit for places that give some characters a meaning.

use sha2::{Digest, Sha256};

/// Leaves room for the hash that Kubernetes adds to a StatefulSet's name in a 63-byte label.
const SLUG_BYTES: usize = 52;

/// One word for a POSIX shell, which means exactly `text`.
pub fn shell_word(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(super) fn digest(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

/// A DNS label, which also suits files and units. Plain names stay as they are; others end in a
/// hash, so that different names keep different slugs.
pub fn slug(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    let words = lower.split(|letter: char| !letter.is_ascii_alphanumeric());
    let mut slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if !slug.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        slug.insert(0, 'x');
    }
    if slug == name && slug.len() <= SLUG_BYTES {
        return slug;
    }
    slug.truncate(SLUG_BYTES - 9);
    format!("{}-{}", slug.trim_end_matches('-'), &digest(name)[..8])
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, process::Command};

    use super::*;

    const NAMES: [&str; 9] =
        ["a-b", "A-b", "a b", "it's", "$(x) `y` \\ \"z\" * ~", "../..", "-n", "节点", "9"];

    #[test]
    fn a_shell_reads_a_quoted_word_back_unchanged() {
        for name in NAMES.into_iter().chain(["", "two\nlines"]) {
            let script = format!("printf '[%s]' {}", shell_word(name));
            let output = Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{name}]"));
        }
    }

    #[test]
    fn slugs_are_distinct_dns_labels() {
        let long = ["a".repeat(99), "a".repeat(100)];
        let slugs: HashSet<_> =
            NAMES.into_iter().chain(long.iter().map(String::as_str)).map(slug).collect();
        assert_eq!(slugs.len(), NAMES.len() + long.len());
        assert!(slugs.contains("a-b"));
        for slug in slugs {
            assert!(slug.len() <= SLUG_BYTES && slug.as_bytes()[0].is_ascii_lowercase(), "{slug}");
            assert!(slug.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
        }
    }
}
