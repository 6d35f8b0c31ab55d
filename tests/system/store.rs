//! Put, get, list and clear.

use tensorferry::{
    Batch, Bytes, Column, DType, ErrorKind, Query, Rows, Scatter, Transport, blocking::Client,
};

use crate::harness::{Cluster, batch, sample};

/// Runs `test` on a fresh cluster of two units for each way that payload can travel.
fn on_each_transport(test: impl Fn(&Client)) {
    for transport in [Transport::Zmq, Transport::Shm, Transport::Auto] {
        let cluster = Cluster::serve(&["--memory", "64MiB", "--units", "2"]);
        test(&cluster.client(transport));
    }
}

fn cells<'a>(rows: &'a Rows, field: &str) -> Vec<&'a [u8]> {
    rows.field(field).unwrap().cells().map(|cell| cell.bytes()).collect()
}

#[test]
fn every_dtype_and_rank_and_blobs_come_back_as_they_went() {
    let shapes: [&[u64]; 7] =
        [&[], &[0], &[3, 0, 2], &[1], &[5, 3], &[2, 1, 2, 1, 2, 3], &[70_000]];
    let mut put = Batch::new(shapes.len());
    let mut expected = Vec::new();
    for (seed, &dtype) in (0..).zip(DType::ALL) {
        let mut column = Column::new();
        for shape in shapes {
            let bytes = shape.iter().product::<u64>() as usize * dtype.size_bytes();
            column.push_tensor(dtype, shape, sample(bytes, seed)).unwrap();
        }
        expected.push((dtype.name(), column));
    }
    let mut blobs = Column::new();
    for (size, encoding) in
        [0, 1, 9, 0, 300, 70_000, 2].into_iter().zip(["json", "pickle"].into_iter().cycle())
    {
        blobs.push_blob(encoding, sample(size, 99)).unwrap();
    }
    expected.push(("blobs", blobs));
    for (name, column) in &expected {
        put = put.field(*name, column.clone());
    }
    on_each_transport(|client| {
        let query = Query::ids(client.put("p", put.clone()).unwrap().ids().to_vec());
        for rows in [client.get("p", query.clone()).unwrap(), client.view("p", query).unwrap()] {
            assert_eq!(rows.fields().len(), expected.len());
            for (name, column) in &expected {
                assert!(rows.field(name).unwrap().cells().eq(column.cells()), "{name}");
            }
        }
    });
}

#[test]
fn a_get_keeps_the_order_asked_for_and_allows_repeats() {
    on_each_transport(|client| {
        for size in [3, 1 << 20] {
            let data = sample(size * 4, 1);
            let ids =
                client.put("p", batch(&["a", "b", "c", "d"], data.clone())).unwrap().ids().to_vec();
            let expected = [3, 0, 0, 1, 3].map(|row| &data[row * size..][..size]);
            let rows = client.get("p", Query::keys(["d", "a", "a", "b", "d"])).unwrap();
            assert!(cells(&rows, "x") == expected);
            assert_eq!(rows.ids(), [3, 0, 0, 1, 3].map(|row| ids[row]));
            assert!(
                cells(&client.view("p", Query::ids(rows.ids().to_vec())).unwrap(), "x") == expected
            );
        }
    });
}

#[test]
fn rows_gain_fields_and_a_cell_can_change_its_shape() {
    on_each_transport(|client| {
        let ids = client.put("p", batch(&["a", "b"], sample(8, 1))).unwrap().ids().to_vec();
        let reward = Column::dense(DType::F32, &[2], sample(8, 2)).unwrap();
        client.put("p", Batch::with_ids(ids.clone()).field("reward", reward)).unwrap();
        let wider = Column::dense(DType::I16, &[1, 2, 3], sample(12, 3)).unwrap();
        assert_eq!(
            client.put("p", Batch::with_keys(["b"]).field("x", wider)).unwrap().ids(),
            &ids[1..]
        );

        let rows = client.get("p", Query::keys(["a", "b"]).fields(["x", "reward"])).unwrap();
        assert_eq!(rows.fields().map(|(name, _)| name).collect::<Vec<_>>(), ["x", "reward"]);
        let shapes: Vec<_> = rows.field("x").unwrap().shapes().collect();
        assert_eq!(shapes, [(Some(DType::U8), &[4][..]), (Some(DType::I16), &[2, 3][..])]);
        assert_eq!(cells(&rows, "x"), [&sample(8, 1)[..4], &sample(12, 3)[..]]);
        assert_eq!(cells(&rows, "reward").concat(), sample(8, 2));
    });
}

#[test]
fn an_error_names_every_missing_key_or_field() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let client = cluster.client(Transport::Auto);
    client.put("p", batch(&["a"], sample(4, 1))).unwrap();
    let error = client.get("p", Query::keys(["gone", "a", "also gone"])).unwrap_err();
    assert_eq!(
        (error.kind(), error.subjects()),
        (ErrorKind::MissingRow, &["gone".to_owned(), "also gone".to_owned()][..])
    );
    assert!(error.to_string().contains("also gone"), "{error}");
    let error = client.get("p", Query::keys(["a"]).fields(["x", "reward"])).unwrap_err();
    assert!(
        error.kind() == ErrorKind::MissingField && error.to_string().contains("reward"),
        "{error}"
    );
    let rows = client.get("p", Query::keys(["gone", "a"]).skip_missing()).unwrap();
    assert_eq!((rows.len(), rows.skipped()), (1, &[0][..]));
}

#[test]
fn a_bad_put_is_refused_whole_and_leaves_nothing() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let client = cluster.client(Transport::Shm);
    let short = Column::dense(DType::U8, &[1, 4], sample(4, 1)).unwrap();
    for (bad, kind) in [
        (batch(&["a", "a"], sample(1 << 20, 1)), ErrorKind::InvalidInput),
        (batch(&["a", "b"], sample(8, 1)).field("y", short.clone()), ErrorKind::InvalidInput),
        (batch(&["a"], sample(8, 1)).field("x", short.clone()), ErrorKind::InvalidInput),
        (batch(&["k".repeat(5000)], sample(8, 1)), ErrorKind::LimitExceeded),
        (Batch::with_ids([77]).field("x", short), ErrorKind::MissingRow),
    ] {
        assert_eq!(client.put("p", bad).unwrap_err().kind(), kind);
    }
    assert!(Column::dense(DType::F32, &[2, 2], Bytes::from_static(&[0; 15])).is_err());
    assert!(Column::dense(DType::F32, &[2, u64::MAX, u64::MAX], Bytes::new()).is_err());
    assert_eq!(client.list("p").unwrap(), []);
    cluster.wait_for_used_bytes(0);
}

#[test]
fn clearing_is_idempotent_and_can_take_single_fields() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let client = cluster.client(Transport::Auto);
    let extra = Column::dense(DType::U8, &[2, 4], sample(8, 2)).unwrap();
    client.put("p", batch(&["a", "b"], sample(8, 1)).field("y", extra)).unwrap();
    assert!(client.clear("p", Query::keys(["a"])).unwrap().is_empty());
    assert_eq!(client.clear("p", Query::keys(["a"])).unwrap(), [0]);
    client.clear("p", Query::keys(["b"]).fields(["x"])).unwrap();
    let listed = client.list("p").unwrap();
    assert_eq!(
        (listed.len(), listed[0].key.as_deref(), &listed[0].fields[..]),
        (1, Some("b"), &["y".to_owned()][..])
    );
    assert_eq!(
        (client.clear_partition("p").unwrap(), client.clear_partition("p").unwrap()),
        (1, 0)
    );
    cluster.wait_for_used_bytes(0);
}

#[test]
fn reserved_ids_take_data_later_and_are_never_reused() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let client = cluster.client(Transport::Auto);
    let ids = client.reserve("p", 3).unwrap();
    let put = |id| {
        client.put(
            "p",
            Batch::with_ids([id]).field("x", Column::dense(DType::U8, &[1], sample(1, 1)).unwrap()),
        )
    };
    put(ids.start + 1).unwrap();
    assert_eq!(
        cells(&client.get("p", Query::ids([ids.start + 1])).unwrap(), "x"),
        [&sample(1, 1)[..]]
    );
    client.clear("p", Query::ids(ids.clone())).unwrap();
    assert_eq!(put(ids.start).unwrap_err().kind(), ErrorKind::MissingRow);
    assert!(client.reserve("p", 1).unwrap().start >= ids.end);
}

#[test]
fn put_from_and_get_into_use_the_callers_buffers() {
    on_each_transport(|client| {
        let size = 1 << 20;
        let data = sample(3 * size, 1).to_vec();
        let column = Column::dense(DType::U8, &[3, size as u64], &data[..]).unwrap();
        client.put_from("p", &Batch::with_keys(["a", "b", "c"]).field("x", column)).unwrap();

        let mut whole = vec![7; 3 * size + 1];
        client.get_into("p", Query::keys(["a", "b", "c"]), &mut [&mut whole]).unwrap();
        assert!(whole[..3 * size] == data && whole[3 * size] == 7);
        let error = client.get_into("p", Query::keys(["a"]), &mut [[0; 8]]).unwrap_err();
        assert!(error.to_string().contains("has 1048576 bytes, but its buffer has 8"), "{error}");

        let buffers = vec![vec![7; size], vec![7; size], vec![7; size - 1], vec![7; size]];
        let query = Query::keys(["c", "gone", "b", "a"]).skip_missing();
        let (rows, buffers) =
            futures::executor::block_on(client.as_async().get_rows_into("p", query, buffers));
        let rows = rows.unwrap();
        assert_eq!((rows.skipped(), rows.too_large()), (&[1][..], &[2][..]));
        assert!(buffers[0] == data[2 * size..] && buffers[3] == data[..size]);
        assert!(buffers[1].iter().chain(&buffers[2]).all(|&byte| byte == 7));
    });
}

#[test]
fn a_row_is_scattered_over_buffers_whole_or_in_ranges_across_its_cells() {
    on_each_transport(|client| {
        let (size, data) = (1 << 20, sample(2 << 20, 1));
        let cell = |bytes| Column::dense(DType::U8, &[1, size as u64], bytes).unwrap();
        let (x, y) = (cell(data.slice(..size)), cell(data.slice(size..)));
        client.put("p", Batch::with_keys(["a"]).field("x", x).field("y", y)).unwrap();

        let mut scatter = Scatter::new();
        scatter.push_row([vec![7; 5], vec![7; size], vec![7; size]]);
        scatter.push_row([vec![7; 5], vec![7; 5]]);
        scatter.push_ranges([(size as u64 - 2, vec![7; 4]), (1, vec![7; 3])]);
        scatter.push_ranges([(0, vec![7; 1]), (2 * size as u64, vec![7; 1])]);
        let query = Query::keys(["a"; 4]);
        let error = client.get_scattered("p", query.clone(), &mut scatter).unwrap_err();
        assert!(error.to_string().contains("but its buffers have 10"), "{error}");
        let rows = client.get_scattered("p", query.skip_missing(), &mut scatter).unwrap();
        assert_eq!(rows.too_large(), [1, 3]);

        let buffers = scatter.into_buffers();
        assert!(buffers[..3].concat() == [&data[..], &[7; 5]].concat());
        assert_eq!(buffers[5..7], [&data[size - 2..size + 2], &data[1..4]]);
        assert_eq!([&buffers[3..5], &buffers[7..]].concat().concat(), [7; 12]);
    });
}

#[test]
fn a_view_is_shared_memory_and_outlives_its_rows_and_its_client() {
    let cluster = Cluster::serve(&["--memory", "4MiB"]);
    let (viewer, other) = (cluster.client(Transport::Shm), cluster.client(Transport::Zmq));
    viewer.put("p", batch(&["a"], sample(1 << 20, 1))).unwrap();
    let (view, again) = (
        viewer.view("p", Query::keys(["a"])).unwrap(),
        viewer.view("p", Query::keys(["a"])).unwrap(),
    );
    assert!(view.field("x").unwrap().is_view());
    assert_eq!(cells(&view, "x")[0].as_ptr(), cells(&again, "x")[0].as_ptr());
    assert_eq!(viewer.view("p", Query::keys(["a"])).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert!(!other.view("p", Query::keys(["a"])).unwrap().field("x").unwrap().is_view());

    drop(again);
    viewer.close();
    assert_eq!(viewer.list("p").unwrap_err().kind(), ErrorKind::Closed);
    for seed in 2..10 {
        other.clear_partition("p").unwrap();
        other.put("p", batch(&["a"], sample(3 << 20, seed))).unwrap();
    }
    assert!(cells(&view, "x")[0] == sample(1 << 20, 1));
    drop((view, viewer));
    cluster.wait_for_used_bytes(3 << 20);
}

#[test]
fn more_calls_at_once_than_a_client_admits_all_complete() {
    let cluster = Cluster::serve(&["--memory", "64MiB"]);
    let client = cluster.client(Transport::Auto);
    let round_trip = async |row: u64| {
        client.as_async().put("p", batch(&[row], sample(100, row))).await.unwrap();
        let rows = client.as_async().get("p", Query::keys([row.to_string()])).await.unwrap();
        assert_eq!(cells(&rows, "x")[0], sample(100, row));
    };
    futures::executor::block_on(futures::future::join_all((0..5000).map(round_trip)));
    assert_eq!(client.list("p").unwrap().len(), 5000);
}

#[test]
fn a_dtype_that_only_python_knows_is_read_as_bytes_under_its_name() {
    use tensorferry_protocol::{CellType, Element};

    let cluster = Cluster::serve(&["--memory", "8MiB"]);
    let (client, data) = (cluster.client(Transport::Auto), sample(12, 0));
    let element = Element::Named { name: "bits16".into(), size_bytes: 2, is_array: false };
    let cell_type = CellType { element, shape: [3].into_iter().collect() };
    let column = Column::from_runs([(2, cell_type)], vec![data.clone()]).unwrap();
    client.put("p", Batch::with_keys(["a", "b"]).field("x", column)).unwrap();

    let rows = client.get("p", Query::keys(["b"])).unwrap();
    let cell = rows.field("x").unwrap().cells().next().unwrap();
    assert_eq!((cell.dtype(), cell.dtype_name(), cell.encoding()), (None, Some("bits16"), None));
    assert_eq!((cell.shape(), cell.bytes()), (&[3][..], &data[6..]));
}
