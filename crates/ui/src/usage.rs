//! The use of the last weeks, by day. Reading every record is slow, so it is done at most once a minute.

use std::time::{Duration, Instant};

use berth_overview::usage::{By, Summary};
use berth_reader::{ReadError, Reader};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::Mutex;

const DAYS: i64 = 30;
const SECONDS_PER_DAY: i64 = 86_400;
const MAX_AGE: Duration = Duration::from_mins(1);
/// An error is tried again sooner, and so is a cluster that has no records yet.
const MAX_AGE_OF_NOTHING: Duration = Duration::from_secs(2);

pub(crate) struct UsageCache {
    reader: Reader,
    /// The only one that is shown, if one was chosen.
    namespace: Option<String>,
    /// With the time until which it is used.
    last: Mutex<Option<(Instant, Value)>>,
}

impl UsageCache {
    pub(crate) fn new(reader: Reader, namespace: Option<String>) -> Self {
        Self { reader, namespace, last: Mutex::default() }
    }

    pub(crate) async fn answer(&self) -> Value {
        let mut last = self.last.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return answer.clone();
        }
        let read = match self.read(self.namespace.as_deref()).await {
            Err(ReadError::UsageForbidden { .. }) if self.namespace.is_none() => {
                self.read(Some(&self.reader.namespace)).await
            }
            read => read,
        };
        let answer = read.unwrap_or_else(|cause| json!({"problem": cause.to_string()}));
        let max_age = if answer["queue"][0].is_null() { MAX_AGE_OF_NOTHING } else { MAX_AGE };
        last.insert((Instant::now() + max_age, answer)).1.clone()
    }

    async fn read(&self, namespace: Option<&str>) -> Result<Value, ReadError> {
        let now = Timestamp::now();
        let first = (now.as_second() / SECONDS_PER_DAY + 1 - DAYS) * SECONDS_PER_DAY;
        let since = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(first);
        let mut summaries = [By::Queue, By::Namespace, By::User].map(|by| Summary::new(by, since..now, now));
        let add = |records: &_| summaries.iter_mut().for_each(|summary| summary.add(records));
        let unread = self.reader.usage(namespace, add).await?;
        let [queue, by_namespace, user] = summaries.map(|summary| {
            let rows = summary.report().rows.into_iter();
            rows.map(|row| json!({"name": row.name, "hours": row.resource_hours, "days": row.days})).collect::<Vec<_>>()
        });
        Ok(json!({
            "since": since, "days": DAYS, "only": namespace, "unread": unread.len(),
            "queue": queue, "namespace": by_namespace, "user": user,
        }))
    }
}
