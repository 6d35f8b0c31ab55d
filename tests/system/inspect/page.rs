//! The page, in a real browser.

use super::{MARKUP, Worker, assert_says, get, http_address, serve};
use crate::harness::{command, eventually, expect_exit};

#[test]
#[ignore = "needs Chromium: make test-inspect"]
fn the_page_explains_a_stall_draws_the_links_and_shows_names_as_text() {
    let cluster = serve();
    let http = http_address(&cluster.nodes[0]);
    let _workers = [Worker::stalled(&cluster, MARKUP), Worker::busy(&cluster)];
    let live = eventually("there is traffic to draw", || {
        let live = get(&http, "/live.json").1;
        (live.contains("busy/reader") && live.contains(r#""put":["#)).then_some(live)
    });
    assert!(!live.contains("PAYLOAD"));

    let mut browser = command("chromium");
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom \
                 --disable-background-networking --disable-component-update --no-proxy-server \
                 --user-data-dir=profile --virtual-time-budget=2500 --enable-logging=stderr";
    browser.args(flags.split_whitespace()).current_dir(cluster.folder.path());
    browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let output = expect_exit(browser.arg(format!("http://{http}/")), 0);
    let [shown, log] = [output.stdout, output.stderr].map(|at| String::from_utf8(at).unwrap());

    // The console would tell of a script's error, and of anything that the page's policy blocked.
    assert!(!log.contains(":CONSOLE"), "{log}");
    let as_text = format!(">{}</span>", MARKUP.replace('<', "&lt;").replace('>', "&gt;"));
    assert_says(&shown, &["<title>local: stalled</title>", r#"3 without "reward""#, &as_text]);
    assert_says(&shown, &["Node local", "store-1", r#"class="link shm""#, r#"class="link zmq""#]);
    assert_says(&shown, &[r#"<path class="put" d="M"#, r#"<path class="put tail" d="M"#]);
    assert!(!shown.contains("<img src=\"x\"") && !shown.contains("PAYLOAD"), "{shown}");
}
