//! The value of `--sizes`.

use std::{collections::BTreeSet, iter::successors, str::FromStr};

use anyhow::{Result, ensure};
use tensorferry_deployment::parse_size;
use tensorferry_protocol::limits;

const STEP: u64 = 4;

/// In bytes. There is at least one.
#[derive(Clone)]
pub struct Sizes(pub BTreeSet<u64>);

impl Default for Sizes {
    fn default() -> Self {
        Self(range(4 << 10, 64 << 20).collect())
    }
}

impl FromStr for Sizes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut sizes = BTreeSet::new();
        for item in text.split(',') {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            let (first, last) = (parse_size(first)?, parse_size(last)?);
            ensure!(first > 0, "a size must be more than 0");
            ensure!(first <= last, "a range goes from its smaller size to its larger");
            limits::PUT_BYTES.check(last as usize)?;
            sizes.extend(range(first, last));
        }
        Ok(Self(sizes))
    }
}

/// It ends with `last`, though the steps may pass that by.
fn range(first: u64, last: u64) -> impl Iterator<Item = u64> {
    successors(Some(first), move |&size| (size < last).then(|| last.min(size * STEP)))
}

/// A size for a metric's name, in the largest unit that leaves it whole: `4KiB`, `1000B`.
pub fn exact(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() / 10).min(3);
    format!("{}{}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_give_each_size_once_and_in_order() {
        for (text, expected) in [
            ("4KiB..1MiB", "4KiB 16KiB 64KiB 256KiB 1MiB"),
            ("1GiB, 1000,1k..8k,4KiB", "1000B 1KiB 4KiB 8KiB 1GiB"),
        ] {
            let sizes = text.parse::<Sizes>().unwrap().0.into_iter().map(exact);
            assert_eq!(Vec::from_iter(sizes).join(" "), expected);
        }
    }
}
