//! Conditions on tags as they are typed, such as `step>=5`.

use anyhow::{Result, bail, ensure};

use crate::{Tag, TagFilter};

pub(super) fn parse_condition(text: &str) -> Result<TagFilter> {
    const EXAMPLE: &str = "write a tag, one of = != < <= > >=, and a value, such as 'step>=5'";
    let is_sign = |letter| "=!<>".contains(letter);
    let Some(at) = text.find(is_sign) else { bail!("it compares nothing; {EXAMPLE}") };
    let (tag, rest) = (text[..at].trim(), &text[at..]);
    let (sign, value) = rest.split_at(rest.find(|letter| !is_sign(letter)).unwrap_or(rest.len()));
    ensure!(!tag.is_empty() && !value.trim().is_empty(), "a side is missing; {EXAMPLE}");
    let value = parse_value(value.trim())?;
    Ok(match sign {
        "=" | "==" => TagFilter::equal(tag, value),
        "!=" => TagFilter::not_equal(tag, value),
        "<" => TagFilter::below(tag, value),
        "<=" => TagFilter::at_most(tag, value),
        ">" => TagFilter::above(tag, value),
        ">=" => TagFilter::at_least(tag, value),
        _ => bail!("{sign} is no comparison; {EXAMPLE}"),
    })
}

/// Quotes keep `'5'` text.
fn parse_value(text: &str) -> Result<Tag> {
    let quoted = ['"', '\''].iter().find_map(|&quote| {
        text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))
    });
    // As text, `1 and b=2` would equal nothing, and `!=` would choose every row.
    ensure!(
        quoted.is_some() || !text.contains(|at: char| at.is_whitespace() || "=<>,&|".contains(at)),
        "it has more than one value; give --where once for each condition, or put text in quotes"
    );
    let real = text.parse().ok().filter(|number: &f64| number.is_finite());
    Ok(match (quoted, text.parse::<i64>(), real, text) {
        (Some(text), ..) => text.into(),
        (_, Ok(whole), ..) => whole.into(),
        (_, _, Some(real), _) => real.into(),
        (.., "true" | "True") => true.into(),
        (.., "false" | "False") => false.into(),
        (.., "null" | "None") => Tag::Null,
        _ => text.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_the_type_that_they_look_like() {
        for (text, condition) in [
            ("step>=5", TagFilter::at_least("step", 5)),
            (" reward < -0.5 ", TagFilter::below("reward", -0.5)),
            ("uid=='5'", TagFilter::equal("uid", "5")),
            ("done!=True", TagFilter::not_equal("done", true)),
            ("note='a=1, b'", TagFilter::equal("note", "a=1, b")),
            ("name=nan", TagFilter::equal("name", "nan")),
        ] {
            assert_eq!(parse_condition(text).unwrap(), condition);
        }
        for text in ["step", "step=>5", ">=5", "step=", "a=1 and b=2", "a='x' or b='y'", "a!=1,2"] {
            assert!(parse_condition(text).is_err(), "{text}");
        }
    }
}
