//! Holds the ledger's running sums to a recomputation from a plain list of holders.

use std::collections::BTreeMap;

use berth_api::{Amount, Key, kueue::ClusterQueue};
use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::{Holder, Ledger, Slot, Tally, Usage, View};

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
    Assume(u8, Entry),
    Forget(u8),
    Release(u8),
    SetLeaving(u8, bool),
    /// Its nominal quota and lending limit, or its deletion.
    Declare(usize, Option<(u8, u8)>),
    TryAndUndo(Entry),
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
        (id(), entry()).prop_map(|(id, entry)| Step::Assume(id, entry)),
        id().prop_map(Step::Forget),
        id().prop_map(Step::Release),
        (id(), any::<bool>()).prop_map(|(id, leaving)| Step::SetLeaving(id, leaving)),
        (queue(), prop::option::weighted(0.8, (0..9_u8, 0..9_u8))).prop_map(|(i, quota)| Step::Declare(i, quota)),
        entry().prop_map(Step::TryAndUndo),
    ];
    prop::collection::vec(step, 1..60)
}

#[derive(Default)]
struct Pair {
    ledger: Ledger,
    holders: BTreeMap<Key, Holder>,
    /// What each declared queue keeps to itself.
    kept: BTreeMap<&'static str, Amount>,
}

fn key(id: u8) -> Key {
    Key::new("team", &id.to_string())
}

impl Pair {
    fn slots(&mut self) -> [Slot; 2] {
        FLAVORS.map(|flavor| self.ledger.slots.slot(flavor, "gpu"))
    }

    fn holder(
        &mut self,
        id: u8,
        Entry { queue, amounts, flags: [admitted, pods_ready, leaving, opportunistic] }: Entry,
    ) -> Holder {
        Holder {
            key: key(id),
            queue: QUEUES[queue].into(),
            local_queue: Key::new("team", QUEUES[queue]),
            priority: 0,
            unused: Vec::new(),
            queued_at: Timestamp::UNIX_EPOCH,
            reserved_at: Timestamp::UNIX_EPOCH,
            usage: self.slots().into_iter().zip(amounts.map(Amount::from)).collect(),
            admitted,
            pods_ready,
            leaving,
            opportunist_of: opportunistic.then(|| key(0)),
            overstaying: false,
            times_preempted: 0,
            assumed: false,
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Hold(id, entry) => {
                let holder = self.holder(id, entry);
                self.ledger.hold(holder.clone());
                self.holders.insert(key(id), holder);
            }
            Step::Assume(id, entry) => {
                let holder = self.holder(id, entry);
                self.ledger.assume(holder.clone());
                self.holders.entry(key(id)).or_insert(Holder { assumed: true, ..holder });
            }
            Step::Forget(id) => {
                self.ledger.forget(&key(id));
                self.holders.retain(|held, holder| *held != key(id) || !holder.assumed);
            }
            Step::Release(id) => {
                assert_eq!(self.ledger.release(&key(id)).as_deref(), self.holders.remove(&key(id)).as_ref())
            }
            Step::SetLeaving(id, leaving) => {
                self.ledger.set_leaving(&key(id), leaving);
                self.holders.entry(key(id)).and_modify(|holder| holder.leaving = leaving);
            }
            Step::Declare(i, None) => {
                self.ledger.set_cluster_queue(QUEUES[i], None);
                self.kept.remove(QUEUES[i]);
            }
            Step::Declare(i, Some((nominal, lending))) => {
                let quota = json!({"name": "gpu", "nominalQuota": nominal, "lendingLimit": lending});
                let group =
                    json!({"coveredResources": ["gpu"], "flavors": [{"name": FLAVORS[0], "resources": [quota]}]});
                let queue = json!({"spec": {"cohortName": "all", "resourceGroups": [group]}});
                self.ledger.set_cluster_queue(QUEUES[i], Some(&serde_json::from_value::<ClusterQueue>(queue).unwrap()));
                self.kept.insert(QUEUES[i], nominal.saturating_sub(lending).into());
            }
            Step::TryAndUndo(entry) => {
                let Holder { queue, usage, .. } = self.holder(0, entry);
                let Some(queue) = self.ledger.queues.get(&queue) else { return };
                let mut snapshot = self.ledger.tree.snapshot();
                snapshot.add(queue.node, &usage);
                self.ledger.tree.snapshot().remove(queue.node, &usage);
            }
        }
    }

    fn check(&mut self) {
        let (slots, ledger) = (self.slots(), &self.ledger);
        let of = |queue: &'static str| self.holders.values().filter(move |holder| *holder.queue == *queue);
        let sum = |holders: &mut dyn Iterator<Item = &Holder>| holders.flat_map(|h| h.usage.iter()).collect::<Usage>();
        for queue in QUEUES {
            let admitted = || of(queue).filter(|holder| holder.admitted);
            let want = Tally {
                reserving: of(queue).count().try_into().unwrap(),
                admitted: admitted().count().try_into().unwrap(),
                reserved: sum(&mut of(queue)),
                used: sum(&mut admitted()),
            };
            assert_eq!((ledger.tally(queue), ledger.local_tally(&Key::new("team", queue))), (want.clone(), want));
            assert_eq!(ledger.holders_of(queue).count(), of(queue).count());
        }
        let opportunists =
            &mut self.holders.values().filter(|holder| holder.opportunist_of.is_some() && !holder.leaving);
        assert_eq!(ledger.opportunistic_usage(&key(0)), sum(opportunists));
        assert_eq!(ledger.all_pods_ready(), self.holders.values().all(|holder| holder.pods_ready));

        for (view, slot) in View::ALL.into_iter().flat_map(|view| slots.map(|slot| (view, slot))) {
            let mut lent = 0;
            for (&queue, &kept) in &self.kept {
                let stays =
                    |holder: &Holder| !holder.leaving && (view == View::Filled || holder.opportunist_of.is_none());
                let used = sum(&mut of(queue).filter(|holder| view == View::Held || stays(holder))).get(slot);
                assert_eq!(ledger.tree.quota(ledger.queues[queue].node, slot).used(view), used, "{queue}, {view:?}");
                lent += (used - if slot == slots[0] { kept } else { 0 }).max(0);
            }
            let cohort = ledger.cohort_nodes.get("all");
            assert_eq!(cohort.map_or(0, |&node| ledger.tree.quota(node, slot).used(view)), lent, "{view:?}");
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
