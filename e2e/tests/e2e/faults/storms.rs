//! A random mix of work in a cohort that is too small for it, under random faults. A seed fixes the work and the
//! faults, though not the timing of the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::{
    kinds::Kind,
    proxy::{Ending, Fate, Proxy},
    site::Site,
    user::{Plot, User},
};

const TEAMS: [&str; 3] = ["north", "south", "west"];
const JOBS: usize = 20;
/// With fewer, the peak of each half says nothing.
const MIN_SAMPLES: usize = 8;
pub(super) const LENGTH: Duration = Duration::from_secs(12);

fn millis(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(..most))
}

fn add_teams(site: &Site) {
    let quotas =
        [json!(3), json!({"nominalQuota": 3, "borrowingLimit": 1}), json!({"nominalQuota": 4, "lendingLimit": 2})];
    for (name, cpu) in TEAMS.into_iter().zip(quotas).filter(|(name, _)| site.api.get("Namespace", name).is_null()) {
        site.add_team(name, cpu, Some("compass"));
    }
}

pub(super) fn users(rng: &mut Rng, teams: &[&str]) -> Vec<User> {
    let user = |kind| {
        let plot = rng.choice([Plot::Finish, Plot::Finish, Plot::Finish, Plot::Cancel, Plot::Resubmit]).unwrap();
        let mut user = User::new(kind, rng.choice(teams).unwrap(), rng.u32(1..=3), plot);
        (user.is_urgent, user.work) = (rng.u8(..3) == 0, millis(rng, 2000));
        user.due += LENGTH.mul_f64(rng.f64() * 0.6);
        user
    };
    Kind::ALL.into_iter().cycle().take(JOBS).map(user).collect()
}

/// One write in five meets with a fault.
fn spoil_writes(proxy: &Proxy, mut rng: Rng) {
    proxy.on_write(move |_, _| match rng.u8(..30) {
        0 => Fate::Refuse(409),
        1 => Fate::Refuse(429),
        2 => Fate::Refuse(500),
        3 => Fate::Hang(millis(&mut rng, 2000)),
        4 | 5 => Fate::LoseReply,
        _ => Fate::Pass,
    });
}

fn storm(site: &mut Site, seed: u64, kills: bool) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    add_teams(site);
    let mut users = users(&mut rng, &TEAMS);
    endure(site, rng, &mut users, kills, |_| {}).with_context(|| format!("seed {seed}"))
}

/// Drives the users to their end under random faults. `also` gets a turn after each of theirs.
pub(super) fn endure(
    site: &mut Site,
    mut rng: Rng,
    users: &mut [User],
    kills: bool,
    mut also: impl FnMut(&Site),
) -> Result<()> {
    let began = Instant::now();
    spoil_writes(&site.replicas[0].proxy, rng.fork());
    let resources: Vec<_> =
        Kind::ALL.map(|kind| kind.api().2).into_iter().chain(["nodes", "pods", "workloads", "workloads"]).collect();
    let (mut next, mut held) = (began, Vec::<(&str, Instant, Option<Ending>)>::new());
    let mut meddle = |site: &mut Site, is_over: bool| {
        also(site);
        let now = Instant::now();
        for (resource, _, ending) in held.extract_if(.., |(_, until, _)| is_over || *until <= now) {
            for proxy in [&site.replicas[0].proxy, &site.front.proxy] {
                ending.map_or_else(|| proxy.hold_watches(resource, false), |it| proxy.end_watches(resource, it));
            }
        }
        if is_over {
            site.replicas[0].proxy.on_write(|_, _| Fate::Pass);
        } else if next <= now {
            next += millis(&mut rng, 1200);
            let (resource, time) = (*rng.choice(&resources).unwrap(), millis(&mut rng, 4000));
            let ending = rng.choice([None, Some(Ending::Cut), Some(Ending::Expire)]).unwrap();
            if rng.u8(..8) == 0 && kills {
                return site.replicas[0].start(false);
            }
            [&site.replicas[0], &site.front].iter().for_each(|replica| replica.proxy.hold_watches(resource, true));
            held.push((resource, now + time, ending));
        }
        Ok(())
    };
    site.drive(users, |site, _| meddle(site, began.elapsed() > LENGTH))?;
    meddle(site, true)?;
    site.settle()?;
    site.verdict()
}

pub(super) fn seeded(site: &mut Site) -> Result<()> {
    for seed in site.settings.seeds.clone() {
        let (began, admissions, evictions) = (Instant::now(), site.checker.admissions, site.checker.evictions);
        storm(site, seed, true)?;
        let (admissions, evictions) = (site.checker.admissions - admissions, site.checker.evictions - evictions);
        println!("seed {seed}: {admissions} admissions and {evictions} evictions in {:.0?}", began.elapsed());
    }
    site.restart_at_rest()
}

/// Storms without kills, so that one leader and one standby live through them all.
pub(super) fn endurance(site: &mut Site) -> Result<()> {
    let (began, mut samples) = (Instant::now(), Vec::new());
    println!("{:>8} {:>8} {:>12} {:>12}", "seconds", "jobs", "leader KiB", "standby KiB");
    for (round, seed) in (site.settings.seeds.end..).enumerate() {
        storm(site, seed, false)?;
        let [leader, standby] = [site.replicas[0].heap_kib()?, site.front.heap_kib()?];
        println!("{:>8} {:>8} {leader:>12} {standby:>12}", began.elapsed().as_secs(), (round + 1) * JOBS);
        samples.push([leader, standby]);
        if samples.len() >= MIN_SAMPLES && began.elapsed() >= site.settings.soak.unwrap_or_default() {
            break;
        }
    }
    ensure_flat(&samples)
}

/// Each sample is the memory of the leader and of the standby.
fn ensure_flat(samples: &[[u64; 2]]) -> Result<()> {
    ensure!(samples.len() >= MIN_SAMPLES, "{} samples are too few to tell whether memory is flat", samples.len());
    // The allocator gives up to a quarter back now and then, so a mean wanders. A leak lifts the peaks, but so does a
    // chance burst of work, by up to a tenth.
    let halves = <[_; 2]>::from(samples.split_at(samples.len() / 2));
    for (i, role) in ["leader", "standby"].into_iter().enumerate() {
        let [early, late] = halves.map(|half| half.iter().map(|sample| sample[i]).max().unwrap());
        println!("The {role} had at most {early} KiB in the first half, and {late} KiB in the second.");
        ensure!(100 * late <= 115 * early, "the {role}'s memory has grown by more than 15%");
    }
    Ok(())
}

#[test]
fn memory_is_called_flat_only_on_enough_samples_that_do_not_grow() {
    let growing: Vec<_> = (0..8).map(|i| [100, 100 + 10 * i]).collect();
    let verdicts = [&[[100, 100]; 8][..], &[[100, 100]; 7], &growing].map(|samples| ensure_flat(samples).is_ok());
    assert_eq!(verdicts, [true, false, false]);
}
