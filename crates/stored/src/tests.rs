//! `records-1.bin` and `snapshot-1.bin` were written by the first release, and have every variant of
//! every type. Those of format 2 hold the same, and `additions-2.bin` what format 1 lacks.

use std::{collections::HashSet, mem::discriminant, time::Duration};

use minicbor::{Decode, Encode};
use tensorferry_protocol::{
    DType, Element, ErrorKind, ExtentId, PutId, Result, SessionId, Tag, Transport, UnitId,
    back_pressure::PartitionLimit,
    lease::LeaseTerms,
    queue::{AckMode, Retention},
};

use crate::{
    CatalogSnapshot, ChangeResult, Lease, Record, TakenRows, decode, decode_front, encode, format_1,
};

const SESSION: SessionId = SessionId(0xfeed_0000_0000_0001);
const FIRST_ROW: u64 = 1 << 32;

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/samples/{name}.bin", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn records(mut bytes: &[u8], front: impl Fn(&[u8]) -> Result<(Record, &[u8])>) -> Vec<Record> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let (record, rest) = front(bytes).unwrap();
        records.push(record);
        bytes = rest;
    }
    records
}

fn first_snapshot() -> CatalogSnapshot {
    format_1::snapshot(&sample("image-1")).unwrap()
}

/// What the replies in the samples say, from sequence 30 on.
fn results() -> [(format_1::Reply, ChangeResult); 11] {
    use format_1::Reply;
    let committed = |skipped, with_tags, with_keys| {
        (
            Reply::Committed,
            ChangeResult::Committed { ids: vec![0, 1], skipped, with_tags, with_keys },
        )
    };
    [
        (Reply::Nothing, ChangeResult::Done),
        (Reply::Claimed, ChangeResult::Claimed(true)),
        (Reply::Number, ChangeResult::Number(FIRST_ROW)),
        (Reply::Cleared, ChangeResult::Cleared { absent: vec![0, 300] }),
        committed(vec![1], false, false),
        committed(vec![], true, false),
        committed(vec![], true, true),
        (Reply::Taken, ChangeResult::Taken { ids: vec![0, 1], frees: true }),
        (Reply::Taken, ChangeResult::NotYet),
        (Reply::Taken, ChangeResult::End),
        (Reply::Number, ChangeResult::Number(70000)),
    ]
}

#[test]
fn the_samples_of_both_formats_hold_the_same() {
    let first = records(&sample("records-1"), format_1::record);
    assert_eq!(first.iter().map(discriminant).collect::<HashSet<_>>().len(), 21);
    assert_eq!(records(&sample("records-2"), |bytes| decode_front(bytes)), first);
    assert_eq!(decode::<CatalogSnapshot>(&sample("image-2")).unwrap(), first_snapshot());
    let results = results().map(|(_, result)| result);
    assert_eq!(decode::<Vec<ChangeResult>>(&sample("outcomes-2")).unwrap(), results);

    let written: Vec<_> = first.iter().flat_map(encode).collect();
    assert_eq!(records(&written, |bytes| decode_front(bytes)), first);
    assert_eq!(decode::<CatalogSnapshot>(&encode(&first_snapshot())).unwrap(), first_snapshot());
}

#[test]
fn a_disk_is_inherited_by_the_same_bytes() {
    let record = Record::DiskInherited { earlier: UnitId(1), later: UnitId(2) };
    assert_eq!(decode(&[0x83, 0x18, 40, 1, 2]), Ok(record));
}

#[test]
fn what_format_2_added_keeps_its_numbers() {
    let (lease, put) = ((SESSION, 4), PutId { session: SESSION, sequence: 3 });
    let records = vec![
        Record::Taken {
            lease,
            hold: AckMode::UntilRead,
            partition: "p".into(),
            task: "t".into(),
            rank: None,
            choice: TakenRows::Rows(vec![1]),
            needs_confirmation: true,
            terms: LeaseTerms::default(),
            finishes_batch: false,
        },
        Record::LeaseConfirmed(lease),
        Record::CopiesLost { unit: UnitId(2), extents: vec![ExtentId { put, index: 1 }] },
        Record::RowIdsStarted(FIRST_ROW),
    ];
    let element = Element::Named { name: "int4".into(), size_bytes: 1, is_array: true };
    let lease = Lease {
        partition: "p".into(),
        task: "t".into(),
        rows: vec![1],
        rank: None,
        needs_acknowledgement: false,
        needs_confirmation: true,
        terms: LeaseTerms::default(),
        finishes_batch: false,
    };
    assert_eq!(decode(&sample("additions-2")), Ok((records, element, lease)));
}

#[test]
fn pins_and_metadata_keep_their_numbers() {
    let records = [
        Record::MetadataSet { partition: "p".into(), value: vec![7] },
        Record::PinsSet { partition: "p".into(), ids: vec![1], pinned: true },
    ];
    assert_eq!(decode(b"\x83\x18\x18\x61p\x41\x07").as_ref(), Ok(&records[0]));
    assert_eq!(decode(b"\x84\x18\x19\x61p\x81\x01\xf5").as_ref(), Ok(&records[1]));
    let row = b"\x86\x01\x00\xf6\x80\x80\xf5";
    let bytes = [&b"\x87\x61p\x81\x00\xf4\x01\x81"[..], row, b"\xa0\x41\x07"].concat();
    let partition: crate::partitions::StoredPartition = decode(&bytes).unwrap();
    assert_eq!((partition.metadata, partition.rows[0].pinned), (vec![7], true));
}

#[test]
fn a_staged_load_keeps_its_numbers() {
    let (load, part) = ((SessionId(1), 2), Default::default());
    let staged = b"\x83\x18\x1a\x82\x01\x02\x85\x00\x80\x80\x80\x80";
    assert_eq!(decode(staged), Ok(Record::LoadStaged { load, part }));
    assert_eq!(decode(b"\x82\x18\x1b\x82\x01\x02"), Ok(Record::LoadFinished(load)));
}

#[test]
fn a_change_of_retention_keeps_its_number() {
    let (partition, retention) = ("p".into(), Default::default());
    assert_eq!(
        decode(b"\x83\x18\x1c\x61p\x81\x00"),
        Ok(Record::RetentionChanged { partition, retention })
    );
}

#[test]
fn limits_and_attempts_keep_their_numbers() {
    let (lease, partition) = ((SessionId(1), 2), || "p".to_owned());
    let limit = PartitionLimit { max_rows: Some(5), max_bytes: Some(6) };
    let records: [(&[u8], _); 6] = [
        (
            b"\x84\x18\x22\x61p\x61t\x03",
            Record::LeftBehind { partition: partition(), task: "t".into(), rows: 3 },
        ),
        (b"\x82\x18\x1d\x82\x01\x02", Record::LeaseFailed(lease)),
        (
            b"\x83\x18\x1e\x82\x01\x02\x82\x03\x04",
            Record::LeaseTimeoutSet(lease, Duration::new(3, 4)),
        ),
        (b"\x83\x18\x1f\x61p\x82\x05\x06", Record::LimitSet { partition: partition(), limit }),
        (
            b"\x83\x18\x20\x61p\x61t",
            Record::SetAsideReset { partition: partition(), task: Some("t".into()) },
        ),
        (
            b"\x84\x18\x21\x61p\x61t\x81\x61v",
            Record::TagsMet { partition: partition(), task: "t".into(), tags: vec!["v".into()] },
        ),
    ];
    records.into_iter().for_each(|(bytes, record)| assert_eq!(decode(bytes), Ok(record)));
    assert_eq!(decode(b"\x82\x0b\x03"), Ok(ChangeResult::EndWithRest(3)));

    let held: Lease = decode(b"\x87\x61p\x61t\x80\xf6\xf5\xf4\x82\x82\x03\x04\x05").unwrap();
    assert_eq!(
        held.terms,
        LeaseTerms { timeout: Some(Duration::new(3, 4)), max_attempts: Some(5) }
    );
    let task = b"\x8b\x81\x01\x80\x00\x40\x00\xa0\xa0\x81\x82\x01\x03\x81\x01\x81\x61v\x03";
    let bytes =
        [&b"\x88\x61p\x81\x00\xf4\x01\x80\xa1\x61t"[..], task, b"\x40\x82\x05\x06"].concat();
    let partition: crate::partitions::StoredPartition = decode(&bytes).unwrap();
    let task = &partition.tasks["t"];
    assert_eq!(
        (partition.limit, &task.failures[..], &task.set_aside[..]),
        (limit, &[(1, 3)][..], &[1][..])
    );
    assert!(task.tags_met.contains("v") && task.left_behind == 3);
}

#[test]
fn parts_of_any_size_join_into_the_same_snapshot() {
    let whole = first_snapshot().partitions;
    for size in [1, 30, 1000] {
        let bytes: Vec<_> = whole.clone().into_parts(size).iter().flat_map(encode).collect();
        assert_eq!(crate::partitions::PartitionsSnapshot::from_parts(&bytes).unwrap(), whole);
    }
}

#[test]
fn format_1_reads_as_what_was_written() {
    let CatalogSnapshot { units, leases, partitions: contents, .. } = first_snapshot();
    let states: Vec<_> = units.iter().map(|unit| (unit.lost, unit.draining)).collect();
    assert_eq!(states, [(false, false), (false, true), (true, false)]);
    let link = &units[0].identity.writer_link;
    assert_eq!((link.transport, link.rdma_device.as_deref()), (Transport::Rdma, Some("mlx5_0")));
    assert_eq!(
        (link.rdma_port, link.rdma_gid_index, link.rdma_mtu),
        (Some(1), Some(3), Some(4096))
    );
    let held: Vec<_> = leases.iter().map(|(id, at)| (id.1, at.needs_acknowledgement)).collect();
    assert_eq!(held, [(20, true), (23, false), (25, false)]);

    let [cache, _, queue] = &contents.partitions[..] else { panic!("{contents:?}") };
    let (expire_after, capacity_bytes) = (Some(Duration::new(90, 5)), Some(1 << 33));
    assert_eq!(cache.retention, Retention::Cache { expire_after, capacity_bytes });
    let row = &queue.rows[0];
    assert_eq!((row.id, row.key.as_deref()), (FIRST_ROW, Some("a")));
    let name = |index: u32| contents.names[index as usize].as_str();
    let tags: Vec<_> = row.tags.iter().map(|(index, tag)| (name(*index), tag.clone())).collect();
    let expected = [
        ("bool", true.into()),
        ("bytes", vec![0, 255].into()),
        ("float", 0.1.into()),
        ("int", Tag::Int(-5_000_000_000)),
        ("null", Tag::Null),
        ("text", "é".into()),
    ];
    assert!(tags.len() == 6 && expected.iter().all(|tag| tags.contains(tag)), "{tags:?}");
    assert_eq!(row.cells.len(), 22);
    for cell in &row.cells {
        let expected = match name(cell.field).parse::<DType>() {
            Ok(dtype) => Element::Tensor(dtype),
            Err(_) => Element::Blob("pickle".into()),
        };
        assert_eq!(contents.cell_types[cell.cell_type as usize].element, expected);
    }
}

#[test]
fn every_reply_of_format_1_gives_its_result() {
    let stored = &first_snapshot().sessions[&SESSION].results;
    for (sequence, (reply, expected)) in (30..).zip(results()) {
        let ChangeResult::Format1(bytes) = &stored[&sequence] else { panic!("{sequence}") };
        assert_eq!(reply.result(bytes).unwrap(), expected);
    }
    assert_eq!(stored.range(50..).count(), 19);
    for (_, result) in stored.range(50..) {
        let ChangeResult::Refused(refusal) = result else { panic!("{result:?}") };
        assert_eq!((refusal.kind.name(), &*refusal.subjects[0]), (&*refusal.message, "k"));
    }
}

#[test]
fn a_record_that_has_gained_fields_still_reads_what_was_written_before() {
    #[derive(Debug, PartialEq, Encode, Decode)]
    #[cbor(flat)]
    enum Later {
        #[n(7)]
        Reserved(#[n(0)] String, #[n(1)] u32, #[n(2)] Option<u64>, #[cbor(n(3), default)] bool),
    }
    let written = encode(&Record::Reserved { partition: "p".into(), count: 3 });
    assert_eq!(decode::<Later>(&written).unwrap(), Later::Reserved("p".into(), 3, None, false));
}

#[test]
fn a_snapshot_that_is_cut_short_or_goes_on_is_damaged() {
    type Read = fn(&[u8]) -> Result<CatalogSnapshot>;
    let readers: [(_, Read); 2] = [("image-1", format_1::snapshot), ("image-2", |at| decode(at))];
    for (name, read) in readers {
        let mut bytes = sample(name);
        for length in 0..bytes.len() {
            assert_eq!(read(&bytes[..length]).unwrap_err().kind(), ErrorKind::Damaged);
        }
        bytes.push(0);
        assert_eq!(read(&bytes).unwrap_err().kind(), ErrorKind::Damaged);
    }
}
