//! Figures and names as people read them. A figure has three significant digits and a unit.

/// `0.00125` is `1.25 ms`.
pub fn seconds(seconds: f64) -> String {
    if seconds == 0.0 {
        return "0 s".to_owned();
    }
    scaled(seconds * 1e9, 1000.0, &[" ns", " µs", " ms", " s"])
}

/// `4194304` is `4 MiB`.
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// `3.1e9` is `3.1 GB/s`.
pub fn bytes_per_second(rate: f64) -> String {
    scaled(rate, 1000.0, &[" B/s", " kB/s", " MB/s", " GB/s", " TB/s"])
}

/// `12345.0` is `12.3k`.
pub fn number(number: f64) -> String {
    if number != 0.0 && !(1e-4..1e15).contains(&number.abs()) {
        return format!("{number:.2e}");
    }
    scaled(number, 1000.0, &["", "k", "M", "G", "T"])
}

/// Escapes control characters, so that a name cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

/// `1 row`, `2 rows`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Undoes what `{:?}` does to the vowel signs, accents and joiners in a quoted name, without which
/// Hindi or Thai cannot be read. Control characters stay escaped.
pub fn with_marks(text: String) -> String {
    if !text.contains("\\u{") {
        return text;
    }
    let mark = |escape: &str| {
        let (digits, rest) = escape.strip_prefix("u{")?.split_once('}')?;
        let mark = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
        // Here std escapes a mark only at the start, and all that is unprintable anywhere.
        let is_printable = format!("a{mark}").escape_debug().count() == 2;
        (is_printable || matches!(mark, '\u{200c}' | '\u{200d}')).then_some((mark, rest.len()))
    };
    let (mut shown, mut rest) = (String::with_capacity(text.len()), &text[..]);
    while let Some((before, escape)) = rest.split_once('\\') {
        shown += before;
        if let Some((mark, left)) = mark(escape) {
            shown.push(mark);
            rest = &escape[escape.len() - left..];
        } else {
            rest = escape.strip_prefix('\\').unwrap_or(escape);
            shown += if rest.len() < escape.len() { "\\\\" } else { "\\" };
        }
    }
    shown + rest
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    if !value.is_finite() {
        return "-".to_owned();
    }
    let mut unit = 0;
    while value.abs().round() >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    let digits = format!("{value:.decimals$}");
    let digits =
        if decimals == 0 { &digits } else { digits.trim_end_matches('0').trim_end_matches('.') };
    format!("{digits}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_names_keep_their_marks_and_nothing_else() {
        for name in ["प्रशिक्षण", "การฝึก", "می\u{200c}خواهم", "e\u{301}"]
        {
            assert_eq!(with_marks(format!("task {name:?}")), format!("task \"{name}\""));
        }
        for name in ["\x1b[2J", "\u{202e}", r"\u{94d}", r"\u{"] {
            assert_eq!(with_marks(format!("{name:?}")), format!("{name:?}"));
        }
    }

    #[test]
    fn figures_have_three_digits_and_the_nearest_unit() {
        assert_eq!([0.00125, 0.99999, 1200.0].map(seconds), ["1.25 ms", "1 s", "1200 s"]);
        assert_eq!([0.0, 4194304.0].map(bytes), ["0 B", "4 MiB"]);
        assert_eq!([3.1e9, f64::NAN].map(bytes_per_second), ["3.1 GB/s", "-"]);
        assert_eq!([100.0, -12345.0, 0.01234].map(number), ["100", "-12.3k", "0.0123"]);
    }
}
