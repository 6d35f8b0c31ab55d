//! `ls`, `show` and `clear`.

use serde_json::{Value, json};
use tensorferry::{Batch, Column, Tag, Tags, Transport};

use super::{assert_says, serve};
use crate::harness::{self, complaint, expect_exit};

#[test]
fn rows_are_listed_shown_and_cleared() {
    let cluster = serve();
    let tags = (0..8).map(|step| {
        Tags::from([("step".into(), step.into()), ("note".into(), Tag::Bytes(b"\x80\x04".into()))])
    });
    let rewards = Vec::from_iter((0..80).map(|at| at as f32 / 10.0));
    let batch = Batch::with_keys((0..8).map(|step| format!("row-{step}\x1b")))
        .field("reward", Column::from_slice(&[8, 2, 5], &rewards).unwrap())
        .tags(tags.collect::<Vec<_>>());
    let ids = cluster.client(Transport::Zmq).put_from("train", &batch).unwrap().ids().to_vec();
    let json = |arguments: &[&str]| harness::json(&mut cluster.command(arguments));
    let steps = |arguments: &[&str]| {
        Value::from_iter(
            json(arguments)["rows"].as_array().unwrap().iter().map(|at| at["tags"]["step"].clone()),
        )
    };

    assert_eq!(
        json(&["ls"])["partitions"],
        json!([{"name": "train", "rows": 8, "bytes": 320, "sealed": false, "lost_rows": 0}])
    );
    assert_eq!(steps(&["ls", "train", "--where", "step>=5", "--where", "step!=6"]), json!([5, 7]));
    assert_eq!(json(&["ls", "train", "--limit", "2"])["more"], true);
    let row = json(&["show", "train", "row-1\x1b"]);
    assert_eq!(row["tags"], json!({"note": {"opaque_bytes": 2}, "step": 1}));
    assert_eq!(row["fields"][0]["shape"], json!([2, 5]));
    assert_eq!(row["fields"][0]["first_values"], json!([1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7]));
    assert_eq!(json(&["show", "train", &ids[1].to_string()]), row);
    for arguments in [&["ls", "train"][..], &["show", "train", "row-1\x1b"]] {
        let text =
            String::from_utf8(expect_exit(&mut cluster.command(arguments), 0).stdout).unwrap();
        assert!(text.contains("reward") && !text.contains('\x1b'), "{text}");
    }

    assert_says(&complaint(&mut cluster.command(&["show", "train", "absent"]), 1), &["absent"]);
    assert_says(&complaint(&mut cluster.command(&["clear", "trian"]), 1), &["no partition"]);
    assert_says(
        &complaint(&mut cluster.command(&["clear", "train", "--where", "step"]), 2),
        &["step>=5"],
    );
    for verb in ["ls", "clear"] {
        let said = complaint(&mut cluster.command(&[verb, "train", "--where", "stpe!=5"]), 0);
        assert_says(&said, &[r#"no row has the tag "stpe""#, r#""step""#]);
    }
    assert_eq!(json(&["clear", "train", "--lost"])["rows"], 0);
    assert_eq!(json(&["clear", "train", "--where", "step<6"])["rows"], 6);
    assert_eq!(steps(&["ls", "train"]), json!([6, 7]));
    assert_eq!(json(&["clear", "train"])["rows"], 2);
    assert_eq!(json(&["ls"])["partitions"], json!([]));
}
