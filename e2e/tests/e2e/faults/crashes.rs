//! The manager is killed after a write. Each kind goes through its whole life meanwhile, in a namespace of its own:
//! it is admitted, runs, is preempted, runs again, finishes and is deleted.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    devices,
    kinds::Kind,
    provisioning::{self, Autoscaler},
    proxy::{Fate, Write},
    site::Site,
    slices,
    user::{Plot, User},
};

/// How long a manager lives on after a write, for the other namespaces to have theirs.
const LULL: Duration = Duration::from_millis(200);

fn life_cycle(site: &Site, kind: Kind, namespace: &str) -> [User; 2] {
    site.add_team(namespace, json!(2), None);
    [User::new(kind, namespace, 2, Plot::Yield), User::new(Kind::Job, namespace, 2, Plot::Preempt)]
}

/// Events, the statuses of queues and the copies of usage records are reports, from which nothing follows.
fn is_step(write: &Write) -> bool {
    !write.namespace.is_empty()
        && !["events", "localqueues", "secrets", "usagerecords"].contains(&&*write.resource)
        && write.answer.is_none_or(|answer| answer.has_changed_object)
}

fn steps_in(writes: &[Write], namespace: &str) -> usize {
    writes.iter().filter(|write| is_step(write) && write.namespace == namespace).count()
}

/// Lets so many writes into each namespace, which leaves it as a manager that died after the last of them would.
fn ration(site: &Site, allowed: fn(&str) -> usize) {
    site.replicas[0].proxy.on_write(move |write, earlier| {
        let is_spent = is_step(write) && steps_in(earlier, &write.namespace) >= allowed(&write.namespace);
        if is_spent { Fate::Refuse(503) } else { Fate::Pass }
    });
}

/// No manager gets to make two writes to one namespace, so every write is the last of one.
pub(super) struct Kills(usize);

impl Kills {
    pub(super) fn begin(site: &Site) -> Self {
        ration(site, |_| 1);
        Self(0)
    }

    /// Replaces the manager if it has had its writes, and then returns those.
    pub(super) fn after_writes(&mut self, site: &mut Site) -> Result<Vec<Write>> {
        let writes = site.replicas[0].proxy.writes();
        let made = writes.iter().filter(|write| is_step(write) && write.answer.is_some());
        if made.map(|write| write.arrived).max().is_none_or(|last| last.elapsed() <= LULL) {
            return Ok(Vec::new());
        }
        self.0 += 1;
        ensure!(self.0 < 300, "the life cycles do not end");
        site.replicas[0].start(false).map(|()| writes)
    }

    /// Lets the cluster come to rest. Returns the number of kills.
    pub(super) fn end(self, site: &mut Site) -> Result<usize> {
        site.replicas[0].proxy.on_write(|_, _| Fate::Pass);
        site.await_leader(0)?;
        site.settle().map(|()| self.0)
    }
}

pub(super) fn after_every_write(site: &mut Site) -> Result<()> {
    let namespaces = Kind::ALL.map(|kind| format!("crash-{}", kind.word()));
    let cycles = Kind::ALL.iter().zip(&namespaces).map(|(kind, namespace)| life_cycle(site, *kind, namespace));
    let mut users: Vec<_> = cycles.flatten().collect();
    let (_node, claimants) = devices::life_cycles(site)?;
    users.extend(slices::life_cycles(site).into_iter().chain(provisioning::life_cycles(site)).chain(claimants));
    let mut autoscaler = Autoscaler::default();
    let (mut kills, mut steps, evictions) = (Kills::begin(site), [0; 5], site.checker.evictions);
    site.drive(&mut users, |site, _| {
        autoscaler.answer(&site.api)?;
        let writes = kills.after_writes(site)?;
        steps.iter_mut().zip(&namespaces).for_each(|(steps, namespace)| *steps += steps_in(&writes, namespace));
        Ok(())
    })?;
    let kills = kills.end(site)?;
    autoscaler.check(&site.api)?;
    println!("{kills} kills; writes for each of {:?}: {steps:?}", Kind::ALL);
    ensure!(site.checker.evictions - evictions >= Kind::ALL.len() + 3, "not every kind was preempted");
    site.restart_at_rest()
}

/// One manager makes the first N writes and another makes the rest, so each acts on what it remembers. A namespace
/// for every N lets one kill serve them all.
pub(super) fn after_the_nth_write(site: &mut Site) -> Result<()> {
    const AT_ONCE: usize = 16;
    for kind in Kind::ALL {
        for first in (1..).step_by(AT_ONCE) {
            let namespace = |n: usize| format!("{}-killed-after-{n}", kind.word());
            let numbers = first..first + AT_ONCE;
            let mut users: Vec<_> = numbers.clone().flat_map(|n| life_cycle(site, kind, &namespace(n))).collect();
            ration(site, |namespace| namespace.rsplit('-').next().and_then(|n| n.parse().ok()).unwrap_or(usize::MAX));
            let (began, mut reached) = (Instant::now(), None);
            site.drive(&mut users, |site, users| {
                let writes = site.replicas[0].proxy.writes();
                let has_reached = |n: &usize| steps_in(&writes, &namespace(*n)) >= *n;
                let has_ended = |n: usize| users.iter().all(|it| it.namespace != namespace(n) || it.is_content());
                let has_landed = writes.iter().all(|write| write.answer.is_some());
                if reached.is_none() && has_landed && numbers.clone().all(|n| has_reached(&n) || has_ended(n)) {
                    reached = Some(numbers.clone().filter(has_reached).max());
                    site.replicas[0].kill()?;
                    site.replicas[0].proxy.on_write(|_, _| Fate::Pass);
                    site.replicas[0].start(false)?;
                }
                Ok(())
            })?;
            site.replicas[0].proxy.on_write(|_, _| Fate::Pass);
            site.settle()?;
            site.verdict()?;
            let Some(last) = reached.flatten() else { break };
            println!("{kind:?}: killed after writes {first} to {last}, in {:.0?}", began.elapsed());
            if last + 1 < numbers.end {
                break;
            }
        }
    }
    Ok(())
}
