use berth_api::{Meta, workflow::WorkflowSchedule};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::{State, plan, unrecorded_tick};

/// An hourly schedule made at midnight, with its runs that have not ended.
struct World {
    schedule: WorkflowSchedule,
    runs: Vec<Meta>,
}

/// `time` is minutes and hours, or with a day before them.
fn at(time: &str) -> Timestamp {
    let day = if time.contains('T') { "" } else { "01T" };
    format!("2026-01-{day}{time}:00Z").parse().unwrap()
}

impl World {
    fn new(spec: &Value) -> Self {
        let mut object = json!({"metadata": {"name": "s", "namespace": "n", "creationTimestamp": at("00:00")}});
        object["spec"] = spec.clone();
        object["spec"]["schedule"] = "@hourly".into();
        object["spec"]["template"] = json!({});
        Self { schedule: berth_api::decode(&object.to_string()).unwrap(), runs: Vec::new() }
    }

    /// One reconcile, which dies before it writes the status unless it `survives`.
    fn reconcile(&mut self, now: Timestamp, survives: bool) -> Vec<String> {
        let runs = self.runs.clone();
        let step = plan(&self.schedule, &runs.iter().collect::<Vec<_>>(), now);
        let mut log: Vec<_> =
            step.skipped.iter().map(|it| format!("{:?}@{}", it.0.reason, it.0.from.strftime("%H"))).collect();
        log.extend(step.abort.iter().map(|run| format!("-{}", &run.name[11..13])));
        self.runs.retain(|run| !step.abort.contains(&run));
        let mut status = step.status;
        if let Some(start) = step.start {
            log.push(format!("+{}", &start.key.name()[11..13]));
            self.runs.push(serde_json::from_value(start.run["metadata"].clone()).unwrap());
            status = start.status;
        }
        if survives {
            self.schedule.status = status;
        }
        log
    }

    /// Reconciles until nothing more happens.
    fn settle(&mut self, time: &str) -> String {
        let rounds = std::iter::repeat_with(|| self.reconcile(at(time), true));
        rounds.take_while(|log| !log.is_empty()).flatten().collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn missed_ticks_and_overlap_follow_the_rules() {
    // What happens at 01:00, at 04:30 after an outage, and once the runs have ended.
    let cases = [
        (json!({}), ["+01", "+02 +03 +04", ""]),
        (json!({"catchUp": "Latest"}), ["+01", "CatchUp@02 +04", ""]),
        (json!({"startingDeadline": "2h"}), ["+01", "StartingDeadline@02 +03 +04", ""]),
        (json!({"startingDeadline": "1m"}), ["+01", "StartingDeadline@02", ""]),
        (json!({"overlap": "Skip"}), ["+01", "CatchUp@02 Overlap@04", ""]),
        (json!({"overlap": "Skip", "maxConcurrency": 2}), ["+01", "CatchUp@02 +04", ""]),
        (json!({"overlap": "Wait"}), ["+01", "", "+02"]),
        (json!({"overlap": "Wait", "maxConcurrency": 2}), ["+01", "+02", "+03 +04"]),
        (json!({"overlap": "Wait", "catchUp": "Latest"}), ["+01", "CatchUp@02", "+04"]),
        (json!({"overlap": "Replace"}), ["+01", "CatchUp@02 -01 +04", ""]),
        (json!({"suspend": true}), ["", "", ""]),
    ];
    for (spec, want) in cases {
        let mut world = World::new(&spec);
        assert_eq!(world.settle("00:59"), "");
        let [first, second] = ["01:00", "04:30"].map(|time| world.settle(time));
        world.runs.clear();
        assert_eq!([first, second, world.settle("04:31")], want, "{spec}");
    }
}

#[test]
fn no_more_than_a_hundred_ticks_are_made_up() {
    let mut world = World::new(&json!({"startingDeadline": "744h"}));
    world.settle("20T00:00");
    assert_eq!((world.runs.len(), &*world.runs[99].name), (100, "s-20260120-000000"));
}

#[test]
fn a_pause_or_a_new_timetable_owes_nothing_but_a_new_template_does() {
    let mut world = World::new(&json!({"suspend": true}));
    world.settle("00:30");
    world.schedule.spec.suspend = false;
    assert_eq!([world.settle("03:30"), world.settle("04:00")], ["", "+04"]);
    world.schedule.spec.template = (&json!({"inputs": {}})).into();
    assert_eq!(world.settle("05:10"), "+05");
    world.schedule.spec.schedule = "30 * * * *".into();
    assert_eq!([world.settle("07:40"), world.settle("08:30")], ["", "+08"]);
}

#[test]
fn a_run_is_held_until_its_tick_is_recorded_whatever_becomes_of_the_schedule() {
    let edits: [fn(&mut WorkflowSchedule); 4] = [
        |_| {},
        |it| it.spec.suspend = true,
        |it| it.spec.schedule = "never".into(),
        |it| it.spec.schedule = "0 * * * *".into(),
    ];
    for edit in edits {
        let mut world = World::new(&json!({}));
        assert_eq!(world.reconcile(at("01:00"), false), ["+01"]);
        let is_held = |world: &World| unrecorded_tick(&world.schedule, &world.runs[0], at("01:01")).is_some();
        assert!(is_held(&world));
        edit(&mut world.schedule);
        assert_eq!(world.settle("01:01"), "");
        assert!(!is_held(&world));
        world.runs.clear();
        assert_eq!(world.settle("01:02"), "");
    }
}

#[test]
fn a_schedule_wakes_at_its_next_tick_or_says_why_it_has_none() {
    let mut world = World::new(&json!({"timeZone": "Asia/Kolkata"}));
    let step = plan(&world.schedule, &[], at("00:10"));
    assert_eq!((step.state, step.wake), (State::Scheduled, Some(at("00:30"))));
    world.schedule.spec.time_zone = Some("Mars".into());
    let step = plan(&world.schedule, &[], at("00:10"));
    assert_eq!((step.state.reason(), step.wake, step.status.next_schedule_time), ("Invalid", None, None));
}
