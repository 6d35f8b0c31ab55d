//! Chromium, driven over WebDriver.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{PATIENCE, Process, command, eventually};

pub(super) struct Browser {
    address: String,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub(super) fn open(http: &str, width: u32) -> Self {
        let driver = Process::spawn(command("chromedriver").arg("--port=0"));
        let port: u16 = eventually("the driver listens", || {
            driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        });
        let profile = TempDir::new().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update --no-proxy-server";
        let mut flags = Vec::from_iter(flags.split_whitespace().map(String::from));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let screen = json!({ "deviceMetrics": { "width": width, "height": 900, "mobile": false } });
        let wanted = json!({
            "goog:chromeOptions": { "args": flags, "mobileEmulation": screen },
            "goog:loggingPrefs": { "browser": "ALL" },
        });
        let address = format!("127.0.0.1:{port}");
        let mut browser =
            Self { address, session: String::new(), _driver: driver, _profile: profile };
        let session =
            browser.send("POST", "", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.send("POST", "/url", json!({ "url": format!("http://{http}/") }));
        browser.wait("the page has figures", "document.querySelector('#nodes section')");
        browser
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head =
            format!("{method} /session{}{path} HTTP/1.1\r\nHost: {}", self.session, self.address);
        write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut reader = BufReader::new(stream);
        let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(head);
        let reply = serde_json::Deserializer::from_reader(reader)
            .into_iter::<Value>()
            .next()
            .unwrap()
            .unwrap();
        assert!(head[0].contains("200"), "{reply}");
        reply["value"].clone()
    }

    /// The value of a JavaScript expression.
    pub(super) fn value(&self, expression: &str) -> Value {
        self.send(
            "POST",
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    pub(super) fn text(&self, selector: &str) -> String {
        let text = self.value(&format!("document.querySelector({selector:?}).innerText"));
        text.as_str().unwrap().into()
    }

    #[track_caller]
    pub(super) fn wait(&self, what: &str, expression: &str) {
        eventually(what, || (self.value(&format!("Boolean({expression})")) == true).then_some(()));
    }

    #[track_caller]
    pub(super) fn wait_for_text(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text}"), || {
            self.text(selector).contains(text).then_some(())
        });
    }

    pub(super) fn click(&self, selector: &str) {
        self.send("POST", &format!("{}/click", self.element(selector)), json!({}));
    }

    pub(super) fn type_into(&self, selector: &str, text: &str) {
        self.send("POST", &format!("{}/value", self.element(selector)), json!({ "text": text }));
    }

    fn element(&self, selector: &str) -> String {
        let found =
            self.send("POST", "/element", json!({ "using": "css selector", "value": selector }));
        format!(
            "/element/{}",
            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    /// It tells of a script's error, and of anything that the page's policy blocked.
    pub(super) fn console(&self) -> Value {
        self.send("POST", "/se/log", json!({ "type": "browser" }))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver would leave its browser running.
        if !self.session.is_empty() {
            self.send("DELETE", "", json!({}));
        }
    }
}
