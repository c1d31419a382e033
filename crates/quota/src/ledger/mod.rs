//! The ledger: the quota that is declared, who holds it, and for whom it is reserved.

mod accounts;
mod candidates;
mod declarations;
mod local_queues;
mod reservation;
mod reserved;
mod share;
#[cfg(test)]
mod tests;
mod tree;
mod trial;
mod usage;

pub(crate) use self::{
    accounts::Ledger,
    candidates::{Borrower, Candidate, Lane},
    declarations::{Group, Queue, replace},
    local_queues::LocalQueues,
    reservation::{Binds, KeptNodes, Precedence, Reservation},
    reserved::{Phase, ReservedWorkload, Seniority, Tally},
    share::{Share, Standing},
    tree::{QuotaNodeId, View},
    trial::Trial,
    usage::{FlavorResource, Names, Usage},
};
