//! Paging, searching and the keyboard.

use anyhow::Result;
use serde_json::json;

use super::Page;
use crate::kit::{Team, With, await_eq, workload};

pub(super) fn a_long_list_is_paged_and_searched(page: &mut Page, team: &Team) -> Result<()> {
    for number in 0..60 {
        team.create(workload(&format!("sweep-{number:02}"), "1").with(json!({"spec": {"active": false}})));
    }
    page.click("nav a", "Jobs")?;
    page.click(".chip", "On hold")?;
    page.shows(".pager", &["1–50 of 60"])?;
    page.click(".pager a", "Next")?;
    await_eq(10, || page.texts("#jobs tbody tr").unwrap().len());
    page.type_into("header input", "Speech sweep-07")?;
    await_eq(["sweep-07"], || page.texts("#jobs tbody a").unwrap());

    page.click(".chip", "All")?;
    for (words, name) in
        [("job/transcribe", "transcribe"), ("workflow/release", "release"), ("jobs/scale-up", "scale-up")]
    {
        page.shows(".chip[aria-current]", &["All"])?;
        page.type_into("header input", words)?;
        await_eq([name], || page.texts("#jobs tbody a").unwrap());
    }
    Ok(())
}

pub(super) fn the_focus_stays_with_its_job(page: &mut Page, team: &Team) -> Result<()> {
    page.type_into("header input", "sweep-0")?;
    await_eq(10, || page.texts("#jobs tbody a").unwrap().len());
    let names = page.texts("#jobs tbody a")?;
    page.browser.eval("document.querySelectorAll('#jobs tbody a')[5].focus()")?;
    team.delete("Workload", &names[4]);
    await_eq(9, || page.texts("#jobs tbody a").unwrap().len());
    // It starts, and so its own row moves to the top.
    team.patch("Workload", &names[5], json!({"spec": {"active": true}}));
    page.shows("#jobs tbody tr:first-child", &[&names[5], "Running"])?;
    page.press_enter()?;
    page.shows("#why h2", &[&names[5]])
}
