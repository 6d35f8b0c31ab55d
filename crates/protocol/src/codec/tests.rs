use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::{
    CellType, DType, Tag,
    controller::{Commit, Destination, Located, Selection},
    layout::{ColumnLayout, Run},
};

fn commits() -> impl Strategy<Value = Commit> {
    let tag = prop_oneof![
        Just(Tag::Null),
        any::<i64>().prop_map(Tag::Int),
        any::<f64>().prop_map(Tag::Float),
        any::<String>().prop_map(Tag::Text),
        any::<Vec<u8>>().prop_map(Tag::Bytes),
    ];
    let run = (any::<u32>(), select(DType::ALL), vec(any::<u64>(), 0..7), any::<u64>()).prop_map(
        |(rows, dtype, shape, offset)| Run {
            rows,
            cell_type: CellType::tensor(dtype, shape),
            put_data: 0,
            offset,
        },
    );
    let column =
        (any::<String>(), vec(run, 0..5)).prop_map(|(field, runs)| ColumnLayout { field, runs });
    let rows = prop_oneof![
        any::<Vec<String>>().prop_map(Selection::Keys),
        any::<Vec<u64>>().prop_map(Selection::Ids)
    ];
    (any::<String>(), rows, vec(btree_map(any::<String>(), tag, 0..4), 0..4), vec(column, 0..4))
        .prop_map(|(partition, rows, tags, columns)| Commit {
            partition,
            rows: Destination::Rows(rows),
            if_absent: false,
            if_present: false,
            fence: None,
            turn: None,
            pin: false,
            soft_pin: None,
            tags,
            put_data: None,
            columns,
            describe: true,
        })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_message_decodes_to_itself_and_only_when_whole(commit in commits(), cut: Index) {
        let mut bytes = encode(&commit);
        prop_assert_eq!(decode::<Commit>(&bytes).unwrap(), commit);
        prop_assert!(decode::<Commit>(&bytes[..cut.index(bytes.len())]).is_err());
        bytes.push(0);
        prop_assert!(decode::<Commit>(&bytes).is_err());
    }

    #[test]
    fn a_damaged_message_is_another_message_or_an_error(commit in commits(), damage in vec(any::<(Index, u8)>(), 1..8)) {
        let mut bytes = encode(&commit);
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        match decode::<Commit>(&bytes) {
            Ok(other) => prop_assert!(encode(&other).len() <= bytes.len()),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Protocol),
        }
    }
}

#[test]
fn a_declared_length_far_past_the_input_is_refused() {
    for declared in [1u64 << 30, 1 << 45, u64::MAX] {
        assert!(decode::<String>(&encode(&declared)).unwrap_err().to_string().contains("Limit"));
        assert!(decode::<Vec<u64>>(&encode(&declared)).is_err());
    }
}

#[test]
fn the_densest_message_of_each_size_is_within_its_limit() {
    for count in [8 * KIB - 16, 2 * MIB - 16, 2 * MIB + 16] {
        let located = Located { ids: vec![0; count], ..Located::default() };
        assert!(decode::<Located>(&encode(&located)).unwrap() == located);
    }
}
