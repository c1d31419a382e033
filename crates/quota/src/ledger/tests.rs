//! Holds the ledger's running sums to a recomputation from a plain list of workloads.

use std::collections::BTreeMap;

use berth_api::kueue::RunTime;
use berth_api::{Amount, Key, kueue::ClusterQueue};
use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::{FlavorResource, Ledger, Phase, ReservedWorkload, Seniority, Tally, Usage, View};

const QUEUES: [&str; 3] = ["a", "b", "c"];
const FLAVORS: [&str; 2] = ["listed", "unlisted"];

#[derive(Clone, Debug)]
struct Entry {
    queue: usize,
    amounts: [u8; 2],
    /// Admitted, ready, leaving and opportunistic.
    flags: [bool; 4],
}

#[derive(Clone, Debug)]
enum Step {
    Hold(u8, Entry),
    Release(u8),
    SetLeaving(u8, bool),
    /// Its nominal quota and lending limit, or its deletion.
    Declare(usize, Option<(u8, u8)>),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (id, queue) = (|| 0..8_u8, || 0..QUEUES.len());
    let entry = || {
        (queue(), [0..9_u8, 0..3], any::<[bool; 4]>()).prop_map(|(queue, amounts, flags)| Entry {
            queue,
            amounts,
            flags,
        })
    };
    let step = prop_oneof![
        (id(), entry()).prop_map(|(id, entry)| Step::Hold(id, entry)),
        id().prop_map(Step::Release),
        (id(), any::<bool>()).prop_map(|(id, leaving)| Step::SetLeaving(id, leaving)),
        (queue(), prop::option::weighted(0.8, (0..9_u8, 0..9_u8))).prop_map(|(i, quota)| Step::Declare(i, quota)),
    ];
    prop::collection::vec(step, 1..60)
}

#[derive(Default)]
struct Pair {
    ledger: Ledger,
    workloads: BTreeMap<Key, ReservedWorkload>,
    /// What each declared queue keeps to itself.
    kept: BTreeMap<&'static str, Amount>,
}

fn key(id: u8) -> Key {
    Key::new("team", &id.to_string())
}

impl Pair {
    fn frs(&mut self) -> [FlavorResource; 2] {
        FLAVORS.map(|flavor| self.ledger.names.intern(flavor, "gpu"))
    }

    fn workload(
        &mut self,
        id: u8,
        Entry { queue, amounts, flags: [admitted, pods_ready, leaving, opportunistic] }: Entry,
    ) -> ReservedWorkload {
        ReservedWorkload {
            key: key(id),
            queue: QUEUES[queue].into(),
            local_queue: Key::new("team", QUEUES[queue]),
            priority: 0,
            unused: Vec::new(),
            queued_at: Timestamp::UNIX_EPOCH,
            reserved_at: Timestamp::UNIX_EPOCH,
            usage: self.frs().into_iter().zip(amounts.map(Amount::from)).collect(),
            phase: if admitted { Phase::Admitted } else { Phase::Assumed },
            pods_ready,
            leaving,
            opportunist_of: opportunistic.then(|| key(0)),
            overstaying: false,
            is_movable: false,
            moving: false,
            is_over_budget: false,
            run_time: RunTime::default(),
            started_at: Timestamp::UNIX_EPOCH,
            user: "".into(),
            times_preempted: 0,
            arrival: 0,
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Hold(id, entry) => {
                let workload = self.workload(id, entry);
                self.ledger.insert(workload.clone());
                self.workloads.insert(key(id), workload);
            }
            Step::Release(id) => {
                assert_eq!(self.ledger.remove(&key(id)).as_deref(), self.workloads.remove(&key(id)).as_ref())
            }
            Step::SetLeaving(id, leaving) => {
                self.ledger.update(&key(id), |workload| workload.leaving = leaving);
                self.workloads.entry(key(id)).and_modify(|workload| workload.leaving = leaving);
            }
            Step::Declare(i, None) => {
                self.ledger.declarations.set_cluster_queue(QUEUES[i], None);
                self.kept.remove(QUEUES[i]);
            }
            Step::Declare(i, Some((nominal, lending))) => {
                let quota = json!({"name": "gpu", "nominalQuota": nominal, "lendingLimit": lending});
                let group =
                    json!({"coveredResources": ["gpu"], "flavors": [{"name": FLAVORS[0], "resources": [quota]}]});
                let queue = json!({"spec": {"cohortName": "all", "resourceGroups": [group]}});
                self.ledger
                    .declarations
                    .set_cluster_queue(QUEUES[i], Some(&serde_json::from_value::<ClusterQueue>(queue).unwrap()));
                self.kept.insert(QUEUES[i], nominal.saturating_sub(lending).into());
            }
        }
        self.ledger.rebuild();
    }

    fn check(&mut self) {
        let (frs, ledger) = (self.frs(), &self.ledger);
        let of = |queue: &'static str| self.workloads.values().filter(move |workload| *workload.queue == *queue);
        let sum = |workloads: &mut dyn Iterator<Item = &ReservedWorkload>| {
            workloads.flat_map(|h| h.usage.iter()).collect::<Usage>()
        };
        for queue in QUEUES {
            let admitted = || of(queue).filter(|workload| workload.phase == Phase::Admitted);
            let want = Tally {
                reserving: of(queue).count().try_into().unwrap(),
                admitted: admitted().count().try_into().unwrap(),
                reserved: sum(&mut of(queue)),
                used: sum(&mut admitted()),
            };
            assert_eq!((ledger.tally(queue), ledger.local_tally(&Key::new("team", queue))), (want.clone(), want));
            let may_go =
                |it: &&ReservedWorkload| !it.leaving && it.opportunist_of.is_none() && it.usage.get(frs[0]) > 0;
            let lanes = ledger.candidates.lanes(queue, frs[0]);
            let indexed = lanes.flat_map(|(_, lane)| lane.matching(None, |it| *it < Seniority::MAX));
            assert_eq!(indexed.count(), of(queue).filter(may_go).count());
        }
        let opportunists =
            &mut self.workloads.values().filter(|workload| workload.opportunist_of.is_some() && !workload.leaving);
        assert_eq!(
            ledger.opportunists.get(&key(0)).map(|job| job.usage.clone()).unwrap_or_default(),
            sum(opportunists)
        );
        assert_eq!(ledger.all_pods_ready(), self.workloads.values().all(|workload| workload.pods_ready));

        for (view, fr) in View::ALL.into_iter().flat_map(|view| frs.map(|fr| (view, fr))) {
            let mut lent = 0;
            for (&queue, &kept) in &self.kept {
                let stays = |workload: &ReservedWorkload| {
                    !workload.leaving && (view == View::WithOpportunistic || workload.opportunist_of.is_none())
                };
                let used = sum(&mut of(queue).filter(|workload| view == View::Current || stays(workload))).get(fr);
                assert_eq!(ledger.trial(view).used(ledger.queue_id(queue).unwrap(), fr), used, "{queue}, {view:?}");
                lent += (used - if fr == frs[0] { kept } else { 0 }).max(0);
            }
            let cohort = ledger.cohorts.get("all");
            assert_eq!(cohort.map_or(0, |&id| ledger.trial(view).used(id, fr)), lent, "{view:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_ledger_equals_a_recomputation_after_every_step_and_empties_completely(steps in steps()) {
        let mut pair = Pair::default();
        for step in steps.into_iter().chain((0..8).map(Step::Release)) {
            pair.take(step);
            pair.check();
        }
        prop_assert!(pair.ledger.accounts.is_empty() && pair.ledger.local_tallies.is_empty());
    }
}
