//! One cached object. A decoded one is several times the size of its JSON, so those that are many and seldom read
//! are packed.

use std::sync::Arc;

use super::{Watched, packing::Packed};

pub(super) struct Entry<K> {
    /// In seconds.
    pub(super) created: i64,
    pub(super) version: u64,
    form: Form<K>,
}

enum Form<K> {
    Whole(Arc<K>),
    Packed(Packed),
}

impl<K: Watched> Entry<K> {
    /// `packed` is to be kept in the object's place.
    pub(super) fn new(object: Arc<K>, packed: Option<Packed>) -> Self {
        let (created, version) = (object.meta().created().as_second(), object.meta().version());
        // An object that would not read back, such as one with a date before the year 0, must not get lost.
        let packed = packed.filter(|packed| packed.read::<K>().is_some());
        Self { created, version, form: packed.map_or(Form::Whole(object), Form::Packed) }
    }

    pub(super) fn object(self) -> Option<Arc<K>> {
        match self.form {
            Form::Whole(object) => Some(object),
            Form::Packed(packed) => packed.read::<K>().map(Arc::new),
        }
    }
}

impl<K> Clone for Entry<K> {
    fn clone(&self) -> Self {
        let form = match &self.form {
            Form::Whole(object) => Form::Whole(object.clone()),
            Form::Packed(packed) => Form::Packed(packed.clone()),
        };
        Self { form, ..*self }
    }
}

#[cfg(test)]
mod tests {
    use berth_api::kueue::Workload;
    use serde_json::json;

    use super::*;
    use crate::informer::packing::Dictionaries;

    #[test]
    fn a_workload_reads_back_the_same_and_is_packed_only_if_asked_and_readable() {
        let cases = [
            ("False", "2026-01-01T00:00:00Z", true),
            ("True", "2026-01-01T00:00:00Z", false),
            ("False", "0000-01-01T00:00:00+01:00", false),
        ];
        for (reserved, since, is_packed) in cases {
            let condition = json!({"type": "QuotaReserved", "status": reserved, "reason": "R", "message": "é\n", "lastTransitionTime": since});
            let json = json!({
                "metadata": {"name": "a", "resourceVersion": "7", "labels": {"k": "v"}, "finalizers": ["f"]},
                "spec": {"active": false, "podSets": [{"count": 0, "template": {"newer": [1, null]}}]},
                "status": {"conditions": [condition], "admission": {"clusterQueue": "q"}},
            });
            let workload: Arc<Workload> = berth_api::decode(&json.to_string()).unwrap();
            let packed = Dictionaries::default().pack("", &serde_json::to_string(&workload).unwrap());
            let entry = Entry::new(workload.clone(), Some(packed).filter(|_| !workload.holds_quota()));
            assert_eq!(matches!(entry.form, Form::Packed(_)), is_packed, "{reserved} since {since}");
            assert_eq!(entry.object(), Some(workload));
        }
    }
}
