//! A headless Chromium, driven over WebDriver.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::eventually;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/browser");
/// The browser takes this name for 127.0.0.1, and resolves no other.
pub const FOREIGN_HOST: &str = "status.example";

pub struct Browser {
    driver: Child,
    /// The driver's URL, and once it has begun, the session's.
    url: String,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let program = Command::new(SCRIPT).arg("install").output().expect("the script runs").stdout;
        let profile = TempDir::new().expect("a folder for the profile");
        let mut driver = Command::new(SCRIPT);
        driver.arg("drive").env("XDG_CONFIG_HOME", profile.path()).env("TMPDIR", profile.path());
        let mut driver = driver.process_group(0).stdout(Stdio::piped()).spawn().expect("the driver starts");
        let mut lines = BufReader::new(driver.stdout.as_mut().expect("its output")).lines().map_while(Result::ok);
        let port = lines.find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")));
        let arguments = [
            "--headless".to_owned(),
            "--disable-gpu".into(),
            "--disable-dev-shm-usage".into(),
            "--disable-component-update".into(),
            "--no-proxy-server".into(),
            // The sandbox refuses root, and needs privileges that a container lacks. Only rowtide's own page is opened.
            "--no-sandbox".into(),
            format!("--host-resolver-rules=MAP {FOREIGN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
            format!("--user-data-dir={}", profile.path().display()),
        ];
        let options = json!({"binary": String::from_utf8_lossy(&program).trim(), "args": arguments});
        let capabilities = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let url = format!("http://127.0.0.1:{}/session", port.expect("the driver names its port"));
        let mut browser = Self { driver, url, _profile: profile };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": capabilities}})).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().expect("a session"));
        browser.emulate(1280, "light").await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let url = format!("{}{path}", self.url);
        // The test's own proxy runs on this thread meanwhile.
        let answer = tokio::task::spawn_blocking(move || {
            let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
            agent.post(url).send(body.to_string())?.body_mut().read_to_string()
        });
        let answer = answer.await.expect("the request ends").expect("the driver answers");
        let mut answer: Value = serde_json::from_str(&answer).expect("JSON");
        assert!(answer["value"].get("error").is_none(), "{path}: {answer}");
        answer["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// What a person sees in the first element that `selector` finds.
    pub async fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({})?.innerText ?? ''", json!(selector))).await;
        text.as_str().expect("text").to_owned()
    }

    pub async fn wait_for(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), async || self.text(selector).await.contains(text)).await;
    }

    /// Presses the button with this text. It is found and pressed at once, as the page makes its rows anew.
    pub async fn press(&self, text: &str) {
        let buttons = "[...document.querySelectorAll('button')]";
        self.evaluate(&format!("{buttons}.find((button) => button.textContent === {}).click()", json!(text))).await;
    }

    pub async fn type_into(&self, selector: &str, keys: &str) {
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).await;
        let id = found.as_object().and_then(|found| found.values().next()?.as_str()).expect("an element");
        self.post(&format!("/element/{id}/value"), json!({ "text": keys })).await;
    }

    /// The errors in the console since the last call, which include whatever the page's policy has blocked.
    pub async fn errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }

    /// `scheme` is `light` or `dark`.
    pub async fn emulate(&self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features })).await;
    }

    /// Saves the whole page in the folder that ROWTIDE_TEST_SCREENSHOTS names, if it is set.
    pub async fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("ROWTIDE_TEST_SCREENSHOTS") else { return };
        let whole = "({x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1})";
        let clip = self.evaluate(whole).await;
        let image = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip})).await;
        let image = BASE64_STANDARD.decode(image["data"].as_str().expect("an image")).expect("base64");
        fs::write(Path::new(&folder).join(format!("{name}.png")), image).expect("a writable folder");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _already_ended = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _reaped = self.driver.wait();
    }
}
