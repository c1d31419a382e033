//! Headless Chromium, driven by its debugging protocol over a pipe.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{programs, root};

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    // It reaches nothing but loopback.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// A browser with one tab. It ends when it is dropped, or when its pipe closes because this process has.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    errors: Vec<String>,
    folder: TempDir,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let program = programs::find("chromium-headless-shell")?;
        let (folder, mut command) = (TempDir::new()?, Command::new("sh"));
        // It reads commands from descriptor 3, and answers on 4.
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"]).arg(program).args(FLAGS);
        command.arg(format!("--user-data-dir={}", folder.path().display()));
        // It does not start as root with its sandbox.
        command.args(root::available().then_some("--no-sandbox"));
        let log = File::create(folder.path().join("log"))?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
        let ((sender, messages), pipe) = (mpsc::channel(), child.stdout.take().context("there is no pipe")?);
        thread::spawn(move || {
            let texts = BufReader::new(pipe).split(0).map_while(Result::ok);
            texts.filter_map(|text| serde_json::from_slice(&text).ok()).try_for_each(|message| sender.send(message))
        });

        let mut browser = Self { child, messages, session: None, calls: 0, errors: Vec::new(), folder };
        let tab = browser.call("Target.createTarget", &json!({"url": "about:blank"}))?;
        let attached = browser.call("Target.attachToTarget", &json!({"targetId": tab["targetId"], "flatten": true}))?;
        browser.session = Some(attached["sessionId"].clone());
        ["Log.enable", "Runtime.enable"].iter().try_for_each(|method| browser.call(method, &json!({})).map(drop))?;
        Ok(browser)
    }

    /// Any method of the protocol.
    pub fn call(&mut self, method: &str, params: &Value) -> Result<Value> {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        // If it has ended, its log says more than the broken pipe.
        let _ = self.child.stdin.as_mut().map(|pipe| pipe.write_all(format!("{request}\0").as_bytes()));
        let deadline = Instant::now() + Duration::from_secs(120);
        while let Some(mut message) = self.next_message(deadline) {
            if message["id"] == self.calls {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["level"] == "error" {
                self.errors.push(message["params"].to_string());
            }
        }
        bail!("the browser does not answer {method}:\n{}", fs::read_to_string(self.folder.path().join("log"))?)
    }

    fn next_message(&self, deadline: Instant) -> Option<Value> {
        self.messages.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
    }

    /// The value of a JavaScript expression in the page.
    pub fn eval(&mut self, expression: &str) -> Result<Value> {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", &params)?;
        ensure!(answer["exceptionDetails"].is_null(), "{expression}: {}", answer["result"]["description"]);
        Ok(answer["result"]["value"].take())
    }

    /// The page's uncaught exceptions, failed requests and breaches of its security policy so far.
    pub fn errors(&self) -> &[String] {
        &self.errors
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It takes its helpers with it, and stops writing to its folder, only if it ends by itself.
        drop(self.child.stdin.take());
        let deadline = Instant::now() + Duration::from_secs(30);
        while self.next_message(deadline).is_some() {}
        let _ = self.child.kill();
        #[expect(clippy::disallowed_methods, reason = "it has been killed")]
        let _ = self.child.wait();
    }
}
