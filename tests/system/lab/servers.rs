//! HTTP servers on loopback, for load to be aimed at.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{Process, command, eventually, expect_exit, repository, reserve_port};

#[derive(Clone)]
pub struct Seen {
    pub head: String,
    pub body: String,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

/// A server whose replies a test makes up.
pub struct Scripted {
    pub url: String,
    pub seen: Arc<Mutex<Vec<Seen>>>,
}

impl Scripted {
    /// `answer` gets each request and its number. It returns the whole reply, or None to hang up.
    pub fn start(answer: fn(usize, &Seen) -> Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, seen: Arc::default() };
        let seen = server.seen.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let seen = seen.clone();
                thread::spawn(move || converse(&stream, &seen, answer));
            }
        });
        server
    }

    pub fn count(&self) -> usize {
        self.seen.lock().len()
    }
}

pub fn reply(status: u16, body: &str) -> Option<String> {
    Some(format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
}

fn converse(
    mut stream: &TcpStream,
    all: &Mutex<Vec<Seen>>,
    answer: fn(usize, &Seen) -> Option<String>,
) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut seen = Seen { head: String::new(), body: String::new() };
        while !seen.head.ends_with("\r\n\r\n") {
            reader.read_line(&mut seen.head).ok().filter(|&bytes| bytes > 0)?;
        }
        let length = seen.header("content-length").map_or(0, |length| length.parse().unwrap());
        (&mut reader).take(length).read_to_string(&mut seen.body).ok()?;
        let number = {
            let mut all = all.lock();
            all.push(seen.clone());
            all.len() - 1
        };
        stream.write_all(answer(number, &seen)?.as_bytes()).ok()?;
    }
}

/// Writes `ca.pem` and `key.pem`.
fn make_certificate(folder: &TempDir) {
    let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -keyout key.pem \
        -out ca.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    expect_exit(command("openssl").args(request.split_whitespace()).current_dir(folder), 0);
}

/// A real uvicorn with `llm_server.py`. It closes a connection that has been idle for a second.
pub struct Uvicorn {
    pub url: String,
    pub folder: TempDir,
    _process: Process,
}

impl Uvicorn {
    /// With `tls`, its certificate is `ca.pem` in its folder.
    pub fn start(tls: bool) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), reserve_port());
        let address = port.local_addr().unwrap();
        let mut uvicorn = command(repository().join(".venv-uvicorn/bin/uvicorn").to_str().unwrap());
        let flags =
            "llm_server:app --lifespan off --timeout-keep-alive 1 --log-level warning --port";
        uvicorn.args(flags.split(' ')).arg(address.port().to_string()).current_dir(&folder);
        uvicorn.arg("--app-dir").arg(repository().join("tests/system/lab"));
        if tls {
            make_certificate(&folder);
            uvicorn.args(["--ssl-certfile", "ca.pem", "--ssl-keyfile", "key.pem"]);
        }
        let _process = Process::spawn(&mut uvicorn);
        eventually("uvicorn listens", || TcpStream::connect(address).ok());
        Self { url: format!("http{}://{address}", if tls { "s" } else { "" }), folder, _process }
    }

    /// The id of each request that reached the application.
    pub fn log(&self) -> Vec<String> {
        let log = fs::read_to_string(self.folder.path().join("requests.log")).unwrap();
        log.lines().map(String::from).collect()
    }
}

/// A real nginx, which logs each request's id and status.
pub struct Nginx {
    pub address: String,
    pub folder: TempDir,
    process: Process,
}

impl Nginx {
    /// With `tls`, its certificate is `ca.pem` in its folder.
    pub fn start(tls: bool, directives: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), reserve_port());
        let address = port.local_addr().unwrap().to_string();
        let mut listen = format!("listen {address}");
        if tls {
            make_certificate(&folder);
            listen += " ssl; ssl_certificate ca.pem; ssl_certificate_key key.pem";
        }
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{
                 log_format brief '$http_x_request_id $status'; access_log access.log brief;
                 client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
                 uwsgi_temp_path .; scgi_temp_path .;
                 split_clients $http_x_request_id $unlucky {{ 10% 1; * 0; }}
                 server {{ {listen}; {directives} }}
             }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut nginx = command("nginx");
        nginx.args(["-c", "nginx.conf", "-e", "stderr", "-p"]).arg(folder.path());
        let process = Process::spawn(&mut nginx);
        eventually("nginx listens", || TcpStream::connect(&address).ok());
        Self { address, folder, process }
    }

    /// Stops the server, and returns the id and status of each request that had an id.
    pub fn log(mut self) -> Vec<(String, String)> {
        self.process.signal(Signal::TERM);
        self.process.wait();
        let log = fs::read_to_string(self.folder.path().join("access.log")).unwrap();
        let entries = log.lines().filter_map(|line| line.split_once(' '));
        entries
            .filter(|(id, _)| *id != "-")
            .map(|(id, status)| (id.into(), status.into()))
            .collect()
    }
}
