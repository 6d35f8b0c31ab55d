use std::{thread::sleep, time::Duration};

use super::{
    history::Lab,
    servers::{Scripted, reply},
    *,
};
use crate::harness::command;

const MARKUP: &str = "=1+1,\"</title></h2><img src=x><script>document.body.remove()</script>";

/// A history with one regression, under a name that is markup and a formula.
fn history_report() -> Lab {
    let lab = Lab::new();
    for (days_ago, rate) in [(3, 100.0), (2, 50.0), (1, 99.0)] {
        lab.write("r.json", MARKUP, days_ago, rate, 0.1);
        let mut record = lab.history("record r.json --post-merge");
        expect_exit(record.env("BUILD_URL", "javascript:alert(1)"), 0);
    }
    expect_exit(&mut lab.history("report -o r.html --csv r.csv"), 0);
    lab
}

#[test]
fn each_benchmark_writes_a_page_of_plots_a_csv_and_a_result_that_history_takes() {
    for (arguments, plots, first_row) in [
        ("bench --rows 4 --cols 64 --transport shm,zmq", 4, "shm,f32,1×4×64,put,1024,"),
        ("bench --sizes 1,4KiB --duration 10ms --transport shm", 4, "put,shm,1,1,"),
        (
            "stress --max-requests 5 --value-length 100 --num-workers 2",
            2,
            "prefill,all,5,0,5,0,500,",
        ),
        ("load --stage 1s:1 --rate 9 --mix put --size 10", 7, "stage 1,1,"),
    ] {
        let lab = Lab::new();
        let files = "--report r.html --csv r.csv --output r.json";
        expect_exit(run(&format!("{arguments} {files}")).current_dir(&lab.0), 0);
        let (page, csv) = (lab.read("r.html"), lab.read("r.csv"));
        // The table has plots of p99 only if this machine made a hundred calls.
        assert_eq!(
            page.matches("<svg").count() - page.matches("p99 latency of").count(),
            plots,
            "{arguments}"
        );
        assert!(["<script", "src=", "href=", "NaN"].iter().all(|word| !page.contains(word)));
        assert!(csv.lines().nth(1).unwrap().starts_with(first_row), "{csv}");
        let recorded = document(&mut lab.history("record r.json"), 0);
        assert_eq!(recorded["runs"][0]["outcome"], "recorded");
    }
}

#[test]
fn a_history_report_marks_regressions_and_keeps_names_as_text() {
    let lab = history_report();
    let (page, csv) = (lab.read("r.html"), lab.read("r.csv"));
    assert_says(&page, "Regressions: 1");
    assert!(["<img", "<script", "javascript:"].iter().all(|word| !page.contains(word)));
    assert_says(&csv, ",\"'=1+1,\"\"</title>");
    assert_says(&csv, ",rate,100,50,-0.5,0.1,regressed");
}

#[test]
fn a_plot_of_latency_has_a_gap_where_nothing_was_answered() {
    let server = Scripted::start(|number, _| {
        sleep(Duration::from_millis(if number == 10 { 2500 } else { 0 }));
        reply(200, "")
    });
    let lab = Lab::new();
    let mut load =
        run(&format!("load --url {} --stage 5s:1 --rate 10 --report r.html", server.url));
    let seconds = each(&document(load.current_dir(&lab.0), 0)["history"], "/requests");
    let answered =
        seconds[..5].split(|&requests| requests == 0).filter(|run| !run.is_empty()).count();
    let page = lab.read("r.html");
    let plot =
        page.split("<figure>").find(|plot| plot.starts_with("<figcaption>Latency<")).unwrap();
    assert!(
        answered >= 2 && plot.matches(r##"stroke="#0072B2""##).count() >= 2,
        "{seconds:?}: {plot}"
    );
}

/// Opens `page`, and returns its document once it has loaded.
fn browse(lab: &Lab, page: &str, flags: &str) -> String {
    let mut browser = command("chromium");
    let usual = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom \
                 --disable-background-networking --disable-component-update --user-data-dir=profile";
    browser.args(usual.split_whitespace()).args(flags.split_whitespace()).current_dir(&lab.0);
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    printed(browser.arg(lab.0.path().join(page)), 0)
}

#[test]
#[ignore = "needs Chromium: make test-lab"]
fn a_page_and_its_plots_follow_dark_mode() {
    let lab = history_report();
    // A report runs no script, so a page around it reads its colours.
    let probe = "<iframe src=r.html onload=\"let [page, label] = ['body', 'svg text'].map(it => \
        getComputedStyle(this.contentDocument.querySelector(it))); \
        document.title = page.backgroundColor + ' ' + label.fill\"></iframe>";
    std::fs::write(lab.0.path().join("probe.html"), probe).unwrap();
    for (scheme, colours) in
        [(1, "rgb(255, 255, 255) rgb(28, 33, 40)"), (0, "rgb(20, 23, 28) rgb(223, 227, 232)")]
    {
        let flags = format!(
            "--allow-file-access-from-files --blink-settings=preferredColorScheme={scheme}"
        );
        assert_says(browse(&lab, "probe.html", &flags), colours);
    }
}

#[test]
#[ignore = "needs Chromium: make test-lab"]
fn a_browser_shows_the_plots_and_the_names_as_text() {
    let lab = history_report();
    let shown = browse(&lab, "r.html", "");
    assert_says(&shown, &format!("<h2>{}</h2>", MARKUP.replace('<', "&lt;").replace('>', "&gt;")));
    assert_eq!((shown.matches("<svg").count(), shown.matches("<img").count()), (2, 0));
}
