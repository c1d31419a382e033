//! `--user`, `-l`, `--queue` and `--state`.

use anyhow::{anyhow, bail};
use berth_api::{Findings, LabelSelector, Requirement, kueue::names::label, text::suggestion};
use berth_overview::{Snapshot, State, Work, all_of};
use clap::Args;

#[derive(Args)]
pub(crate) struct Selection {
    /// Only work that this user submitted. A ServiceAccount can be written NAMESPACE:NAME.
    #[arg(long, short, value_name = "NAME")]
    pub(crate) user: Option<String>,
    /// Only work with these labels, as in team=vision,tier!=test or 'size in (s,m)'.
    #[arg(long, short = 'l', value_name = "LABELS", value_parser = selector)]
    selector: Option<LabelSelector>,
    /// Only work in a LocalQueue or ClusterQueue of this name.
    #[arg(long, short, value_name = "NAME")]
    pub(crate) queue: Option<String>,
    /// Only work in these states, as list shows them: such as waiting,blocked.
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = state)]
    states: Vec<State>,
}

/// A ServiceAccount's name, without what they all begin with.
pub(crate) fn short_user(user: &str) -> &str {
    user.strip_prefix("system:serviceaccount:").unwrap_or(user)
}

impl Selection {
    pub(crate) fn is_set(&self) -> bool {
        self.user.is_some() || self.selector.is_some() || self.queue.is_some() || self.names_states()
    }

    /// A job's state costs far more to work out than all that [`Self::takes`] asks, so it is asked last.
    pub(crate) fn takes_state(&self, state: State, with_finished: bool) -> bool {
        if self.states.is_empty() { with_finished || !state.has_ended() } else { self.states.contains(&state) }
    }

    pub(crate) fn names_states(&self) -> bool {
        !self.states.is_empty()
    }

    pub(crate) fn takes(&self, snapshot: &Snapshot, work: &Work) -> bool {
        let is_in = |queue: &str| {
            let mut queues = work.workloads.iter().flat_map(|it| [&it.spec.queue_name, snapshot.cluster_queue_of(it)]);
            work.meta.label(label::QUEUE_NAME) == Some(queue) || queues.any(|name| name == queue)
        };
        self.user.as_deref().is_none_or(|user| work.submitter().is_some_and(|it| it == user || short_user(it) == user))
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&work.meta.labels))
            && self.queue.as_deref().is_none_or(is_in)
    }

    /// For when nothing was chosen: the users or queues that may have been meant.
    pub(crate) fn near<'a>(&self, snapshot: &'a Snapshot, works: impl Iterator<Item = &'a Work<'a>>) -> String {
        let users = works.filter_map(Work::submitter).map(short_user).collect();
        let queues =
            snapshot.local_queues.keys().chain(snapshot.cluster_queues.keys()).map(berth_api::Key::name).collect();
        let near = |(wanted, known): (&Option<String>, Vec<&str>)| {
            let wanted = wanted.as_deref().map(short_user).filter(|wanted| !known.contains(wanted))?;
            Some(suggestion(wanted, known))
        };
        [(&self.user, users), (&self.queue, queues)].into_iter().find_map(near).unwrap_or_default()
    }
}

fn state(text: &str) -> anyhow::Result<State> {
    use State::{Blocked, Failed, Held, Running, Starting, Stopping, Succeeded, Waiting};
    let states = [Waiting, Blocked, Held, Starting, Running, Stopping, Succeeded, Failed];
    let found = states.into_iter().find(|state| state.to_string().eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| anyhow!("the states are {}", all_of(states.map(|state| state.to_string()))))
}

/// In kubectl's syntax.
fn selector(text: &str) -> anyhow::Result<LabelSelector> {
    let mut depth = 0;
    let terms = text.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let selector =
        LabelSelector { match_expressions: terms.map(requirement).collect::<Result<_, _>>()?, ..Default::default() };
    let mut findings = Findings::default();
    selector.check("", &mut findings);
    findings.errors.first().map_or(Ok(selector), |error| Err(anyhow!("{}", error.message())))
}

fn requirement(term: &str) -> anyhow::Result<Requirement> {
    let term = term.trim();
    let compared = [("!=", "NotIn"), ("==", "In"), ("=", "In")]
        .into_iter()
        .find_map(|(sign, operator)| term.split_once(sign).map(|(key, value)| (key, operator, vec![value])));
    let (key, operator, values) = match (term.strip_suffix(')').and_then(|open| open.split_once('(')), compared) {
        (Some((before, values)), _) => match before.trim().rsplit_once(' ') {
            Some((key, "in")) => (key, "In", values.split(',').collect()),
            Some((key, "notin")) => (key, "NotIn", values.split(',').collect()),
            _ => bail!("{term:?} is not KEY in (VALUES) or KEY notin (VALUES)"),
        },
        (None, Some(compared)) => compared,
        (None, None) => {
            term.strip_prefix('!').map_or((term, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
        }
    };
    let values = values.into_iter().map(|value| value.trim().to_owned()).collect();
    Ok(Requirement { key: key.trim().to_owned(), operator: operator.to_owned(), values })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_read_as_kubectls_do() {
        let labels = [("team".to_owned(), "vision".to_owned()), ("size".to_owned(), "m".to_owned())].into();
        let cases = [
            ("team=vision", Some(true)),
            ("team == vision , size!=m", Some(false)),
            ("size in (s, m),team", Some(true)),
            ("size notin (s,m)", Some(false)),
            ("!tier,tier!=test", Some(true)),
            ("size within (s)", None),
            ("size in (s", None),
            ("team=a b", None),
            // An empty variable in a script must not choose everything.
            ("", None),
        ];
        for (text, want) in cases {
            assert_eq!(selector(text).ok().map(|selector| selector.matches(&labels)), want, "{text}");
        }
    }
}
