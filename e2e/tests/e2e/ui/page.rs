//! `berth ui`, and a browser that has it open.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Browser, Cluster, Process, berth_binary, free_port, until};
use k8s_openapi::ByteString;
use serde_json::json;

/// In pixels.
pub(super) const WIDE: u32 = 1280;
pub(super) const NARROW: u32 = 390;

pub(crate) struct Page {
    pub(super) browser: Browser,
    pub(super) server: Process,
    pub(super) url: String,
    command: Command,
}

/// Returns once it has printed its address.
pub(super) fn serve(cluster: &Cluster, command: &mut Command) -> Result<(Process, String)> {
    let mut server = cluster.spawn("ui", command)?;
    let url = until("the address", || {
        server.ensure_running()?;
        server.log().split(' ').find(|word| word.contains("://127.0.0.1")).map(str::to_owned).context("there is none")
    })?;
    Ok((server, url))
}

impl Page {
    pub(crate) fn open(browser: Browser, cluster: &Cluster, kubeconfig: &Path) -> Result<Self> {
        Self::open_with(browser, cluster, kubeconfig, &[])
    }

    pub(super) fn open_with(
        mut browser: Browser,
        cluster: &Cluster,
        kubeconfig: &Path,
        flags: &[&str],
    ) -> Result<Self> {
        let mut command = cluster.command(berth_binary()?);
        command.args(["ui", "--port", &free_port()?.to_string()]).args(flags);
        command.env("KUBECONFIG", kubeconfig).env("XDG_STATE_HOME", cluster.scratch_path("state"));
        let (server, url) = serve(cluster, &mut command)?;
        // A shared page signs its own.
        browser.call("Security.setIgnoreCertificateErrors", &json!({"ignore": true}))?;
        browser.call("Emulation.setScrollbarsHidden", &json!({"hidden": true}))?;
        let mut page = Self { browser, server, url: url.clone(), command };
        page.resize(WIDE)?;
        page.navigate(&url)?;
        Ok(page)
    }

    /// Starts the same command again. The browser is left alone.
    pub(super) fn restart(&mut self, cluster: &Cluster) -> Result<()> {
        self.server.kill()?;
        (self.server, self.url) = serve(cluster, &mut self.command)?;
        Ok(())
    }

    pub(super) fn navigate(&mut self, url: &str) -> Result<()> {
        self.browser.call("Page.navigate", &json!({"url": url})).map(drop)
    }

    pub(super) fn resize(&mut self, width: u32) -> Result<()> {
        let screen = json!({"width": width, "height": 880, "deviceScaleFactor": 1, "mobile": false});
        self.browser.call("Emulation.setDeviceMetricsOverride", &screen).map(drop)
    }

    pub(super) fn texts(&mut self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({selector:?})]");
        let texts =
            self.browser.eval(&format!(r"{all}.map(it => (it.innerText ?? it.textContent).replace(/\s+/g, ' '))"))?;
        Ok(serde_json::from_value(texts)?)
    }

    /// Waits until one of these elements has all of these texts.
    pub(crate) fn shows(&mut self, selector: &str, parts: &[&str]) -> Result<()> {
        until(&format!("{selector} with {parts:?}"), || {
            let texts = self.texts(selector)?;
            let is_there = texts.iter().any(|text| parts.iter().all(|part| text.contains(part)));
            ensure!(is_there, "there are {texts:#?}, and the browser says {:?}", self.browser.errors());
            Ok(())
        })
    }

    pub(crate) fn click(&mut self, selector: &str, text: &str) -> Result<()> {
        let link =
            format!("[...document.querySelectorAll({selector:?})].find(it => it.textContent.includes({text:?}))");
        until(&link, || self.browser.eval(&format!("{link}.dispatchEvent(new MouseEvent('click'))")).map(drop))
    }

    pub(super) fn go(&mut self, view: &str) -> Result<()> {
        self.click("nav a", view)?;
        self.shows("nav a[aria-current]", &[view])
    }

    /// In place of what the field holds.
    pub(super) fn type_into(&mut self, selector: &str, text: &str) -> Result<()> {
        let select = format!("(field => [field.focus(), field.select()])(document.querySelector({selector:?}))");
        until(selector, || self.browser.eval(&select))?;
        self.browser.call("Input.insertText", &json!({"text": text})).map(drop)
    }

    pub(super) fn press_enter(&mut self) -> Result<()> {
        let key = json!({"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13});
        self.browser.call("Input.dispatchKeyEvent", &key).map(drop)
    }

    /// Also checks that all of the view can be read, wide and narrow, and that it follows the choice of light or dark.
    pub(crate) fn screenshot(&mut self, name: &str) -> Result<()> {
        let mut backgrounds = Vec::new();
        for (look, scheme, width) in [("narrow", "light", NARROW), ("dark", "dark", WIDE), ("light", "light", WIDE)] {
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.browser.call("Emulation.setEmulatedMedia", &features)?;
            self.resize(width)?;
            backgrounds.push(self.browser.eval("getComputedStyle(document.body).backgroundColor")?);
            if let Some(folder) = env::var_os("BERTH_SCREENSHOTS") {
                let picture = self.browser.call("Page.captureScreenshot", &json!({"captureBeyondViewport": true}))?;
                let png: ByteString = serde_json::from_value(picture["data"].clone())?;
                fs::write(Path::new(&folder).join(format!("{name}-{look}.png")), png.0)?;
            }
            assert_eq!(self.browser.eval(include_str!("unreadable.js"))?, json!([]), "{name}-{look}");
            let spills = "[...document.querySelectorAll('html, .scroll:not(.graph)')].some(it => it.scrollWidth > it.clientWidth)";
            assert_eq!(self.browser.eval(spills)?, false, "{name}-{look}");
        }
        assert_ne!(backgrounds[1], backgrounds[2], "{name}");
        Ok(())
    }
}
