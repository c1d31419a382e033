//! One reconcile: observe, plan, and carry the plan out.

use std::sync::Arc;

use berth_api::{
    DecodeError, Key, Kind, Meta,
    appwrapper::{
        AppWrapper, AppWrapperSpec, Phase,
        names::{CONTROLLER, FINALIZER, FIRST_UID, condition::QUOTA_RESERVED},
    },
    kinds,
};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority, write_all};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    observe::found,
    plan::{Action, CreateError, Found, Observed, Plan, plan},
    render::render,
    state::{Raw, Wrappers},
};

/// While the caches and the server disagree. An object that has lost its label would never send an event.
const RECHECK: SignedDuration = SignedDuration::from_secs(5);

impl Wrappers {
    pub(crate) async fn reconcile(self: Arc<Self>, key: Key) -> Outcome {
        let Some(raw) = self.stored.get(&key) else { return Ok(None) };
        let wrapper = match read(&raw) {
            Ok(wrapper) if wrapper.spec.managed_by.as_ref().is_none_or(|name| name == CONTROLLER) => wrapper,
            Ok(_) => return Ok(None),
            Err(cause) => {
                self.record(&raw.metadata, &Event::warning("Unreadable", cause.to_string()));
                return Ok(None);
            }
        };
        let mut seen = self.observe(wrapper);
        self.explain(&mut seen).await;
        let mut next = plan(&seen, Timestamp::now());
        if next.is_final {
            self.confirm(&mut seen).await?;
            next = plan(&seen, Timestamp::now());
            next.wake = next.wake.into_iter().chain((!next.is_final).then(|| Timestamp::now() + RECHECK)).min();
        }

        let meta = &raw.metadata;
        match next.action.take() {
            Some(Action::AddFinalizer) => return self.update(add_finalizer(meta)).await,
            Some(Action::DropFinalizer) => return self.update(Change::remove_finalizer(meta, FINALIZER)).await,
            Some(Action::Create(indexes)) => {
                for i in indexes {
                    let creation = self.create(&seen, i).await;
                    if seen.members[i].creation.insert(creation).is_err() {
                        break;
                    }
                }
                next = plan(&seen, Timestamp::now());
            }
            Some(Action::Delete { components, pods, by_force }) => {
                self.delete(&seen, &components, &pods, by_force).await?
            }
            None => {}
        }
        self.write_status(&seen.wrapper, &next).await?;
        Ok(next.wake)
    }

    pub(crate) fn record(&self, wrapper: &Meta, event: &Event) {
        self.context.recorder.record(&kinds::APP_WRAPPER, wrapper, event);
    }

    /// Says more about components whose kinds are not wrappable.
    async fn explain(&self, seen: &mut Observed) {
        match seen.wrapper.status.phase {
            Phase::New => {
                let parts = seen.members.iter().map(|member| &member.part).collect();
                seen.errors.extend(self.name_cluster_scoped(parts).await);
            }
            Phase::Suspended | Phase::Succeeded | Phase::Failed => {}
            _ => {
                for member in seen.members.iter().filter(|member| member.found == Found::Hidden) {
                    let note =
                        format!("Berth can neither watch nor delete {}: its kind is not wrappable", member.title());
                    self.record(&seen.wrapper.metadata, &Event::warning("KindNotWrappable", note));
                }
            }
        }
    }

    async fn update(&self, change: Change) -> Outcome {
        self.context.writer.send(&self.stored, change, Priority::Urgent).await.map(|_| None)
    }

    async fn write_status(&self, wrapper: &AppWrapper, Plan { status, event, .. }: &Plan) -> Result<(), ApiError> {
        let (meta, before) = (&wrapper.metadata, &wrapper.status);
        let Some(change) = Change::edit(meta, &json!({"status": before}), &json!({"status": status})) else {
            return Ok(());
        };
        let frees_quota = before.conditions.is_true(QUOTA_RESERVED) && !status.conditions.is_true(QUOTA_RESERVED);
        let priority = if frees_quota { Priority::Urgent } else { Priority::Routine };
        self.context.writer.send(&self.stored, change.to_status(), priority).await?;
        if status.phase != before.phase && status.phase != Phase::Terminating {
            self.phases.inc(&[("namespace", &meta.namespace), ("phase", &format!("{:?}", status.phase))]);
        }
        if let Some(event) = event {
            self.record(meta, event);
        }
        Ok(())
    }

    async fn create(&self, seen: &Observed, index: usize) -> Result<(), CreateError> {
        let (wrapper, member) = (&seen.wrapper, &seen.members[index]);
        let (kind, key) = self.address(&wrapper.metadata, member).ok_or(CreateError::NotWrappable)?;
        let object = render(wrapper, index, &member.part, &self.config.scheduler_name, self.health.policy())?;
        let Err(error) = self.send(&kind, Change::create_reviewed(key.clone(), object)).await else { return Ok(()) };
        match error.code() {
            Some(404) => Err(CreateError::NotServed(kind)),
            Some(409) if let Ok(Some(other)) = self.context.api.get::<Raw>(&kind, &key).await => {
                match found(wrapper, index, &member.part, Some(&other)) {
                    Found::Own { .. } if !other.metadata.is_deleting() => Ok(()),
                    Found::Restored(_) => Err(CreateError::Restored),
                    _ if other.metadata.is_deleting() => Err(CreateError::StillDeleting),
                    _ => Err(CreateError::NameTaken),
                }
            }
            _ => Err(error.into()),
        }
    }

    async fn delete(
        &self,
        seen: &Observed,
        components: &[usize],
        pods: &[String],
        by_force: bool,
    ) -> Result<(), ApiError> {
        let components = components.iter().map(|&i| &seen.members[i]);
        let components = components.filter_map(|member| self.config.kind_of(&member.part).zip(member.deletable()));
        let all_pods = seen.members.iter().flat_map(|member| &member.pods);
        let pods = all_pods.filter(|pod| pods.contains(&pod.metadata.name)).map(|pod| (kinds::POD, &pod.metadata));
        let change = if by_force { Change::force_delete } else { Change::delete };
        let deletes: Vec<_> = components.chain(pods).map(|(kind, object)| (kind, change(object))).collect();
        let sent = write_all(deletes.iter().map(|(kind, change)| self.send(kind, change.clone()))).await;
        let (recorder, wrapper) = (&self.context.recorder, &seen.wrapper.metadata);
        sent.inspect_err(|error| recorder.record_refusal(&kinds::APP_WRAPPER, wrapper, "FailedDelete", error))
    }

    async fn send(&self, kind: &Kind, change: Change) -> Result<(), ApiError> {
        let writer = &self.context.writer;
        match self.store(kind) {
            Some(store) => writer.send(store, change, Priority::Urgent).await.map(drop),
            None => writer.send(&self.pods, change, Priority::Urgent).await.map(drop),
        }
    }
}

/// Adds the finalizer and the first UID, where they are missing.
fn add_finalizer(wrapper: &Meta) -> Change {
    let mut finalizers = wrapper.finalizers.clone();
    finalizers.extend((!wrapper.has_finalizer(FINALIZER)).then(|| FINALIZER.to_owned()));
    let first = wrapper.annotation(FIRST_UID).unwrap_or(&wrapper.uid);
    Change::merge(wrapper, json!({"metadata": {"finalizers": finalizers, "annotations": {FIRST_UID: first}}}))
}

/// A wrapper may have been stored with no spec at all.
fn read(Raw { metadata, spec, status }: &Raw) -> Result<AppWrapper, DecodeError> {
    let spec = if spec.get() == "{}" { AppWrapperSpec::default() } else { spec.read()? };
    Ok(AppWrapper { metadata: metadata.clone(), spec, status: status.read()? })
}
