use std::time::Duration;

use tensorferry_deployment::{format_size, is_loopback, parse_address, parse_duration, parse_size};

use crate::assert_refused;

#[test]
fn every_usual_spelling_of_a_size_means_the_same() {
    for text in ["1GiB", "1 GB", "1g", " 1Gi ", "1\u{a0}gib", "1024M", "1_073_741_824", "1.0G"] {
        assert_eq!(parse_size(text).unwrap(), 1 << 30, "{text}");
    }
    assert_eq!(parse_size(".5k").unwrap(), 512);
    assert_eq!(parse_size("18446744073709551615").unwrap(), u64::MAX);
}

#[test]
fn a_size_that_needs_a_guess_is_refused() {
    for text in ["", "GB", "-1g", "1,5g", "1.5", "1.2.3g", "1 gigglebyte", "1e9", "99999999p", "1i"]
    {
        assert_refused(parse_size(text), &["is not a size", "512MiB"]);
    }
}

#[test]
fn sizes_print_in_their_largest_unit() {
    let printed = [0, 1000, 1 << 10, 3 << 29, 100 << 20].map(format_size);
    assert_eq!(printed, ["0 B", "1000 B", "1 KiB", "1.5 GiB", "100 MiB"]);
}

#[test]
fn durations_take_units_and_default_to_seconds() {
    for text in ["90", "90s", "90 Seconds", "1.5min", "1m30s", "1m 30s", "90000ms"] {
        assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(90), "{text}");
    }
    for text in ["", "s", "-1s", "1m30", "1 fortnight", "9999999999d"] {
        assert_refused(parse_duration(text), &["is not a duration"]);
    }
}

#[test]
fn addresses_get_one_spelling() {
    for (text, spelled) in [
        ("GPU-1.example", "gpu-1.example:7400"),
        ("tcp://192.0.2.1:80", "192.0.2.1:80"),
        ("[2001:DB8:0::1]:9", "[2001:db8::1]:9"),
        ("[::1]", "[::1]:7400"),
    ] {
        assert_eq!(parse_address(text).unwrap(), spelled);
    }
    for text in ["", ":7400", "a:", "a:70000", "::1:7400", "[x]:1", "192.0.2:1", "-oX:1", "a b:1"] {
        assert_refused(parse_address(text), &["is not an address"]);
    }
}

#[test]
fn only_plain_loopback_counts_as_loopback() {
    assert!(["127.0.0.2:1", "[::1]:1", "localhost:1"].into_iter().all(is_loopback));
    assert!(!["0.0.0.0:1", "[::]:1", "localhost.example:1"].into_iter().any(is_loopback));
}
