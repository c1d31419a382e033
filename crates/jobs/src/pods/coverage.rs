//! How a new pod is charged: to the Workload of a job above it, to one of its own, or not at all.

use berth_api::{
    Key, Meta,
    kueue::names::{DEFAULT_LOCAL_QUEUE, annotation, label},
};
use berth_runtime::webhook::Answer;
use berth_workload::template::MARKS;

use super::{parents::Parent, state::Pods};
use crate::{gate::Membership, labels::lookup_failed};

const POD: &str = "pod";
/// Marks the API server's copy of a pod that a kubelet runs from a file.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    /// By the Workload of this name.
    Job {
        workload: String,
        cleans_up: bool,
    },
    /// By a Workload of its own or of its group.
    Own,
    /// It would have its own, if plain pods were queued.
    Unsupported,
    None,
}

impl Pods {
    /// A pod that belongs to no job loses the marks that it copied from one, and gets the label of its queue.
    pub(super) async fn coverage(&self, pod: &mut Meta) -> Result<Coverage, Answer> {
        let (jobs, scope) = (&self.jobs, &self.jobs.scope);
        if pod.annotations.contains_key(MIRROR)
            || !scope.manages_namespace(&pod.namespace).await.map_err(lookup_failed)?
        {
            return Ok(Coverage::None);
        }
        let (has_expired, job_queue) = match jobs.membership(pod).await.map_err(lookup_failed)? {
            Membership::Of(workload) => return Ok(Coverage::Job { workload, cleans_up: false }),
            Membership::CleansUp(workload) => return Ok(Coverage::Job { workload, cleans_up: true }),
            Membership::OwnerGone(owner) => {
                return Err(Answer::refusal(format!("metadata.ownerReferences: {owner} no longer exists")));
            }
            Membership::TooDeep => {
                return Err(Answer::refusal("metadata.ownerReferences: its chain of owners is too long"));
            }
            Membership::Expired(queue) => (true, queue),
            Membership::None => (false, None),
        };

        let is_copy = pod.annotations.contains_key(annotation::WORKLOAD);
        let exists = |queue: &String| jobs.stores.local_queues.get(&Key::new(&pod.namespace, queue)).is_some();
        let inherited = job_queue.or_else(|| self.queue_of_marks(pod)).filter(exists);
        let [labels, annotations] = MARKS.map(|(_, keys)| keys);
        if is_copy {
            pod.labels.retain(|key, _| !labels.contains(&key.as_str()));
            pod.annotations.retain(|key, _| !annotations.contains(&key.as_str()));
        }
        let parent = self.follow_parent(pod).await.map_err(lookup_failed)?;
        let takes_default = match has_expired || is_copy {
            true => jobs.workloads.has_default_queue(&pod.namespace),
            false => scope.takes_default_queue(pod).await.map_err(lookup_failed)?,
        };
        let queue = if takes_default { Some(DEFAULT_LOCAL_QUEUE.to_owned()) } else { inherited.clone() };

        let integrations = &jobs.config.integrations;
        if !integrations.enables(parent.map_or(POD, Parent::framework)) && !integrations.enables(POD) {
            if let Some(queue) = inherited.filter(|_| pod.controller().is_none()) {
                let why = "Berth is not set to queue plain pods";
                return Err(Answer::refusal(format!("it is a copy of a pod from LocalQueue {queue}, and {why}")));
            }
            return Ok(if pod.labels.contains_key(label::QUEUE_NAME) { Coverage::Unsupported } else { Coverage::None });
        }
        if let Some(queue) = queue {
            pod.labels.entry(label::QUEUE_NAME.into()).or_insert(queue);
        }
        Ok(if scope.asks_for_queue(pod) { Coverage::Own } else { Coverage::None })
    }

    /// The queue of the job whose marks the pod carries.
    fn queue_of_marks(&self, pod: &Meta) -> Option<String> {
        let (stores, workload) = (&self.jobs.stores, pod.annotation(annotation::WORKLOAD)?);
        let of_workload = || {
            let workload =
                stores.workloads.get(&Key::new(&pod.namespace, workload)).filter(|_| pod.controller().is_some());
            workload.map(|workload| workload.spec.queue_name.clone())
        };
        pod.label(label::LOCAL_QUEUE_NAME).map(str::to_owned).or_else(of_workload)
    }
}
