//! The page, in a real browser.

use std::{thread, time::Duration};

use rustix::process::Signal;
use serde_json::json;
use tensorferry::{Take, Transport};

use super::{
    MARKUP, Worker, assert_says, browser::Browser, get, http_address, named_client, serve,
};
use crate::harness::{Cluster, Process, batch, sample, storage, tensorferry};

/// Some refreshes of the page.
const A_WHILE: Duration = Duration::from_millis(2500);

fn open(cluster: &Cluster, width: u32) -> Browser {
    Browser::open(&http_address(&cluster.nodes[0]), width)
}

fn with_partitions(count: usize) -> Cluster {
    let cluster = serve();
    let client = cluster.client(Transport::Zmq);
    for step in 0..count {
        let name = format!("experiments/a-long-name-of-a-run/train/step-{step:04}");
        client.put(&name, batch(&["a"], sample(64, 1))).unwrap();
    }
    cluster
}

#[test]
#[ignore = "needs Chromium: make test-inspect"]
fn the_page_explains_a_stall_draws_the_links_and_shows_names_as_text() {
    let cluster = serve();
    let _workers = [Worker::stalled(&cluster, MARKUP), Worker::busy(&cluster)];
    let browser = open(&cluster, 1300);
    for drawn in
        ["path.link.shm", "path.link.zmq", "#throughput path.put[d^=M]", "path.put.tail[d^=M]"]
    {
        browser.wait(drawn, &format!("document.querySelector({drawn:?})"));
    }
    let shown = browser.text("body");
    assert_says(
        &shown,
        &[r#"3 without "reward""#, MARKUP, "Node local", "store-1", "joined, with 32 MiB"],
    );
    assert_eq!(
        browser.value("[document.title, document.images.length]"),
        json!(["local: stalled", 0])
    );
    assert!(!get(&http_address(&cluster.nodes[0]), "/live.json").1.contains("PAYLOAD"));
    assert_eq!(browser.console(), json!([]));
}

#[test]
#[ignore = "needs Chromium: make test-inspect"]
fn a_stopped_node_makes_the_figures_stale_and_a_silent_peer_is_named() {
    let mut cluster = Cluster::deploy(
        &["a", "b", "c"],
        &(storage("x", "b", "1MiB") + &storage("y", "c", "1MiB")),
    );
    cluster.nodes[0].kill();
    let mut node = tensorferry(&["node", "--name", "a"]);
    node.arg(cluster.file()).env("TENSORFERRY__NODE__A__HTTP", "127.0.0.1:0");
    cluster.nodes[0] = Process::listening(&mut node).0;
    cluster.wait_until_up();
    let browser = open(&cluster, 1300);
    browser.wait_for_text("#title", "healthy");

    // The page's own clock says how old the figures were when it first called them stale.
    browser.value(
        "new MutationObserver(() => window.first ??= stale.hidden ? null : stale.textContent)
           .observe(stale, { attributes: true, childList: true })",
    );
    cluster.nodes[0].signal(Signal::STOP);
    browser.wait_for_text("#title", "stale");
    assert_says(browser.value("window.first").as_str().unwrap(), &["stale, 4 s old"]);
    cluster.nodes[0].signal(Signal::CONT);
    browser.wait_for_text("#title", "healthy");

    cluster.nodes[2].signal(Signal::STOP);
    browser.wait_for_text("#title", "node c is down");
    assert_says(&browser.text("#nodes section.down"), &["Node c"]);
    assert_eq!(browser.value("document.querySelectorAll('#nodes section.down').length"), 1);
}

#[test]
#[ignore = "needs Chromium: make test-inspect"]
fn any_of_300_partitions_can_be_found_and_a_refresh_keeps_scrolling_and_selection() {
    let cluster = with_partitions(300);
    let _busy = Worker::busy(&cluster);
    let browser = open(&cluster, 1300);
    browser.wait_for_text("#place", "301 of 301, page 1 of 8");
    let is_cut =
        "[...document.querySelectorAll('.name')].some((at) => at.scrollWidth > at.clientWidth + 1)";
    assert_eq!(browser.value(is_cut), false);
    let over_size = "[...partitions.querySelectorAll('th')].find((th) => th.offsetLeft == \
        [...partitions.querySelectorAll('td')].find((td) => /B$/.test(td.textContent)).offsetLeft)";
    assert_eq!(browser.value(&format!("{over_size}.textContent")), "size");
    browser.click("#next");
    browser.wait_for_text("#partitions", "step-0040");

    browser.value("partitions.scrollTop = 300");
    thread::sleep(A_WHILE);
    browser.value("getSelection().selectAllChildren(nodes.querySelector('td.number'))");
    let before = browser.value("String(getSelection())");
    thread::sleep(A_WHILE);
    assert_eq!(
        browser.value("[partitions.scrollTop, String(getSelection())]"),
        json!([300, before])
    );
    assert_ne!(before, "");

    browser.type_into("#filter", "STEP-029");
    browser.wait_for_text("#place", "10 of 301, page 1 of 1");
    assert_says(&browser.text("#partitions"), &["step-0299"]);
}

#[test]
#[ignore = "needs Chromium: make test-inspect"]
fn every_finding_opens_and_names_in_any_script_stay_readable() {
    let cluster = with_partitions(1);
    let names = ["प्रशिक्षण", "การฝึก", "تدريب", "d", "e", "f", "g", "h"];
    let _workers = names.map(|name| {
        let client = named_client(&cluster, name, Transport::Zmq);
        client.put(name, batch(&["a"], sample(64, 1))).unwrap();
        Worker::start(client, move |client| {
            client.take(name, Take::new(name, ["reward"], 2)).map(drop)
        })
    });
    let browser = open(&cluster, 1300);
    browser.wait(
        "some findings are folded",
        "document.getElementById('more-count').textContent == 'and 2 more'",
    );
    browser.click("#more-count");
    thread::sleep(A_WHILE);
    let shown = browser.text("#findings") + &browser.text("#more-findings");
    names.iter().for_each(|name| assert_says(&shown, &[&format!("task \"{name}\"")]));

    // Left to itself, the browser would draw the count to the left of the Arabic name.
    let count_follows = r#"(() => {
        const name = [...document.querySelectorAll(".findings bdi")].findLast((at) => at.textContent.includes("تدريب"));
        const count = new Range();
        count.setStart(name.nextSibling, 2);
        count.setEnd(name.nextSibling, 3);
        return [String(count), count.getBoundingClientRect().left > name.getBoundingClientRect().right];
    })()"#;
    assert_eq!(browser.value(count_follows), json!(["0", true]));
}

#[test]
#[ignore = "needs Chromium: make test-inspect"]
fn a_phone_shows_whole_tables_and_charts_with_text_of_full_size() {
    let cluster = with_partitions(3);
    let _workers = [Worker::stalled(&cluster, "step-1"), Worker::busy(&cluster)];
    let browser = open(&cluster, 390);
    browser.wait("the links are drawn", "document.querySelector('path.link')");
    let overflowing = "[...document.querySelectorAll('html, section, .scrolls')]
        .filter((at) => at.scrollWidth > at.clientWidth).map((at) => at.innerText)";
    assert_eq!(browser.value(overflowing), json!([]));
    let least_scale =
        "Math.min(...[...document.querySelectorAll('svg')].map((at) => at.getScreenCTM().a))";
    assert!(browser.value(least_scale).as_f64().unwrap() > 0.99);
    let label = "getComputedStyle(nodes.querySelector('td.number'), '::before').content";
    assert_says(browser.value(label).as_str().unwrap(), &["uptime"]);
}
