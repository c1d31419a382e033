//! `-o csv`.

use berth_overview::{
    safe,
    usage::{By, Report, Row},
};

/// A spreadsheet runs a cell that begins with one of these. Some split a line at each semicolon, quoted or not.
fn text(value: &str) -> String {
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    let guarded = |part: &str| if is_formula(part) { format!("'{part}") } else { part.to_owned() };
    safe(value).split(';').map(guarded).collect::<Vec<_>>().join(";")
}

pub(super) fn encode(Report { by, rows, resources, .. }: &Report) -> anyhow::Result<Vec<u8>> {
    let mut head = vec![format!("{by:?}").to_lowercase()];
    if *by == By::Job {
        head.extend(["namespace", "user", "queue", "created", "ended", "outcome"].map(String::from));
    }
    head.extend(resources.iter().map(|resource| text(&format!("{resource} hours"))));
    head.extend(["workloads", "succeeded", "failed", "admissions", "evictions", "waited seconds"].map(String::from));

    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(head)?;
    for Row { name, job, resource_hours, counts, .. } in rows {
        let mut cells = vec![text(name)];
        if let Some(job) = job {
            cells.extend([&job.namespace, &job.user, &job.queue].map(|value| text(value)));
            cells.extend([job.created, job.ended].map(|time| time.map_or(String::new(), |time| time.to_string())));
            cells.push(job.outcome.map_or(String::new(), |outcome| format!("{outcome:?}")));
        }
        cells.extend(resources.iter().map(|name| format!("{:.6}", resource_hours.get(name).unwrap_or(&0.0))));
        let whole = [counts.workloads, counts.succeeded, counts.failed, counts.admissions, counts.evictions];
        cells.extend(whole.map(|count| count.to_string()));
        cells.push(counts.waited_seconds.to_string());
        sheet.write_record(cells)?;
    }
    Ok(sheet.into_inner()?)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn no_name_is_run_as_a_formula_or_breaks_a_line() {
        let cases = [
            ("ada@example.com", "ada@example.com"),
            ("=1+1", "'=1+1"),
            ("+1", "'+1"),
            ("-1", "'-1"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("\t=1", "' =1"),
            ("\r=1", "\\u000d=1"),
            ("a;=1", "a;'=1"),
            ("Doe, \"J\"\n=1", "\"Doe, \"\"J\"\" =1\""),
        ];
        for (name, want) in cases {
            let row = Row { name: name.into(), resource_hours: [("cpu".into(), 1.5)].into(), ..Row::default() };
            let (since, until, resources) = (Timestamp::MIN, Timestamp::MAX, vec!["cpu".into()]);
            let report = Report { by: By::User, since, until, is_rounded: false, rows: vec![row], resources };
            let head = "user,cpu hours,workloads,succeeded,failed,admissions,evictions,waited seconds";
            let sheet = String::from_utf8(encode(&report).unwrap()).unwrap();
            assert_eq!(sheet, format!("{head}\n{want},1.500000,0,0,0,0,0,0\n"));
        }
    }
}
