//! The ledger: the quota that is declared, who holds it, and for whom it is reserved.

mod accounts;
mod candidates;
mod declarations;
mod kept;
mod local_queues;
mod past_shares;
mod policies;
mod recent_use;
mod reservation;
mod reserved;
mod share;
#[cfg(test)]
mod tests;
mod tree;
mod trial;
mod usage;
mod users;

pub use self::users::PastUse;
pub(crate) use self::{
    accounts::Ledger,
    candidates::{Borrower, Candidate, Lane},
    declarations::{Group, Queue, replace},
    local_queues::LocalQueues,
    policies::{QueueRules, SpentBudget},
    reservation::{Binds, KeptNodes, Owner, Precedence, Reservation},
    reserved::{Phase, ReservedWorkload, Seniority, Tally},
    share::{Share, Standing},
    tree::{QuotaNodeId, View},
    trial::Trial,
    usage::{FlavorResource, Names, PerResource, Usage},
    users::Users,
};
