//! `load` against LLM servers: streamed replies, and idle connections that the server closes.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
};

use serde_json::json;

use super::{servers::*, *};

fn load(url: &str, arguments: &str, body: Value) -> Command {
    let mut command = run(&format!("load --url {url} {arguments}"));
    command.args(["--body", &body.to_string()]);
    command
}

#[test]
#[ignore = "needs uvicorn: make test-lab"]
fn a_stream_gives_its_time_to_first_token_between_tokens_and_tokens_a_second() {
    let server = Uvicorn::start(false);
    let body = || json!({"tokens": 5, "first": 0.2, "between": 0.05});
    let limits = "--max-ttft 1min --max-itl 1min --min-token-rate 1";
    let result =
        document(&mut load(&server.url, &format!("--stage 1s:8 --rate 10 {limits}"), body()), 0);
    let (total, stream) = (&result["total"], &result["total"]["stream"]);
    assert_eq!(
        [&stream["tokens"], &stream["ttft"]["count"], &stream["itl"]["count"]],
        [50, 10, 40]
    );
    assert!(
        (metric(&result, "tokens_per_second") * total["seconds"].as_f64().unwrap() - 50.0).abs()
            < 1e-6
    );
    // The event that only names the role comes at once, and is no token.
    assert!(stream["ttft"]["min_seconds"].as_f64().unwrap() >= 0.2);
    assert!(metric(&result, "ttft_p50_seconds") < metric(&result, "p50_seconds"));

    let limits = "--max-ttft 100ms --max-itl 10ms --min-token-rate 1000";
    let said =
        printed(&mut load(&server.url, &format!("--stage 1s:8 --rate 10 {limits}"), body()), 1);
    for words in
        ["ttft p99", "above --max-ttft 100 ms", "above --max-itl 10 ms", "below --min-token-rate"]
    {
        assert_says(&said, words);
    }
}

#[test]
#[ignore = "needs uvicorn: make test-lab"]
fn an_error_in_the_stream_of_a_200_is_a_failure() {
    let server = Uvicorn::start(false);
    let result =
        document(&mut load(&server.url, "--stage 1s:4 --rate 20", json!({"fail_every": 4})), 1);
    assert_eq!(result["failures_by_status"], json!({"stream_error": 5}));
    assert_says(&result["failed_requests"][0]["message"], "CUDA out of memory");
    assert_eq!((metric(&result, "requests"), server.log().len()), (20.0, 20));
}

#[test]
#[ignore = "needs uvicorn and openssl: make test-lab"]
fn a_healthy_uvicorn_that_closes_idle_connections_has_no_failure_and_our_count() {
    for tls in [false, true] {
        let server = Uvicorn::start(tls);
        // Each user's turn comes round in about the second after which the server closes.
        let stages = "--stage 3s:100 --stage 3s:101 --rate 100";
        let mut load = load(&server.url, stages, json!({}));
        load.current_dir(&server.folder).args(tls.then_some("--ca-file=ca.pem"));
        let (result, log) = (document(&mut load, 0), server.log());
        assert_eq!(metric(&result, "requests"), 600.0);
        assert_eq!((log.len(), BTreeSet::from_iter(&log).len()), (600, 600));
    }
}

#[test]
fn a_request_that_the_server_closed_on_without_reading_is_sent_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, read) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicU32::new(0)));
    let count = read.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = Vec::new();
            while !request.ends_with(b"{}") {
                let mut byte = [0];
                stream.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            count.fetch_add(1, Relaxed);
            stream.write_all(reply(200, "").unwrap().as_bytes()).unwrap();
            // Its idle time ends just as the next request has come.
            let _ = stream.peek(&mut [0]);
        }
    });
    let result = document(&mut load(&url, "--stage 1s:1 --rate 10", json!({})), 0);
    assert_eq!((metric(&result, "requests"), read.load(Relaxed)), (10.0, 10));
    assert_eq!(result["resent_requests"], 9);
}

#[test]
fn a_request_that_the_server_read_before_it_hung_up_fails_and_is_not_sent_again() {
    let server = Scripted::start(|number, _| reply(200, "").filter(|_| number % 2 == 0));
    let result = document(&mut load(&server.url, "--stage 1s:1 --rate 10", json!({})), 1);
    assert_eq!((&result["failures_by_status"], server.count()), (&json!({"interrupted": 5}), 10));
}

#[test]
fn a_limit_on_tokens_fails_where_nothing_was_streamed() {
    let server = Scripted::start(|_, _| reply(200, r#"{"choices": [{"text": "whole"}]}"#));
    let result =
        document(&mut load(&server.url, "--stage 0.2s:1 --rate 10 --max-ttft 1min", json!({})), 1);
    assert_says(&result["problems"][0], "no reply streamed a token");
}
