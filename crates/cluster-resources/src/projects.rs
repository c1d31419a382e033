//! The projects and their domains, from the configuration or from flyteadmin.

use std::collections::{BTreeMap, BTreeSet};

use berth_runtime::flyteadmin::{Connection, Error};
use futures::{StreamExt, stream};
use prost::Message;

use crate::config::{ProjectsFrom, Settings};

const PAGE: u32 = 100;
const CALLS_IN_FLIGHT: usize = 8;

/// One domain of one project.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tenant {
    pub(crate) project: String,
    pub(crate) domain: Domain,
    /// Without its attributes it is not synced, since the defaults would replace them.
    pub(crate) attributes: Result<BTreeMap<String, String>, String>,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) tenants: Vec<Tenant>,
    /// Why `tenants` is only what was last known.
    pub(crate) failure: Option<String>,
}

pub(crate) struct Projects {
    pub(crate) listing: Listing,
    admin: Option<Connection>,
    /// Which of flyteadmin's domains to serve; all if empty.
    domains: Vec<String>,
}

impl Projects {
    pub(crate) fn new(Settings { resources, flyteadmin }: &Settings) -> Self {
        let tenants = resources.projects.iter().flat_map(|project| {
            resources.domains.iter().map(move |domain| {
                let attributes = project.attributes.get(domain).into_iter().flatten();
                Tenant {
                    project: project.name.0.clone(),
                    domain: Domain { id: domain.clone(), name: domain.clone() },
                    attributes: Ok(attributes.map(|(key, value)| (key.clone(), value.0.clone())).collect()),
                }
            })
        });
        Self {
            listing: Listing { tenants: tenants.collect(), failure: None },
            admin: (resources.projects_from == ProjectsFrom::Flyteadmin).then(|| Connection::new(flyteadmin.clone())),
            domains: resources.domains.clone(),
        }
    }

    /// Whether flyteadmin now lists other projects, which is far cheaper to learn than their attributes.
    pub(crate) async fn is_outdated(&self) -> bool {
        let Some(admin) = &self.admin else { return false };
        let known = self.listing.tenants.iter().map(|tenant| (tenant.project.clone(), tenant.domain.clone()));
        list(admin, &self.domains).await.is_ok_and(|listed| self.listing.failure.is_some() || !known.eq(listed))
    }

    pub(crate) async fn refresh(&mut self) {
        let Some(admin) = &self.admin else { return };
        match list(admin, &self.domains).await {
            Ok(listed) => {
                let calls: Vec<_> =
                    listed.into_iter().map(|(project, domain)| tenant(admin, project, domain)).collect();
                let tenants = stream::iter(calls).buffered(CALLS_IN_FLIGHT).collect().await;
                self.listing = Listing { tenants, failure: None };
            }
            Err(error) => self.listing.failure = Some(format!("cannot list flyteadmin's projects: {error}")),
        }
    }
}

/// Newest first, so that a new project waits for no other.
async fn list(admin: &Connection, domains: &[String]) -> Result<Vec<(String, Domain)>, Error> {
    const ARCHIVED: i32 = 1;
    const SYSTEM_ARCHIVED: i32 = 3;
    let mut request = ProjectListRequest {
        limit: PAGE,
        token: String::new(),
        filters: format!("ne(state,{ARCHIVED})"),
        sort_by: Some(Sort { key: "created_at".into() }),
    };
    let (mut listed, mut ids, mut tokens) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    loop {
        let page: ProjectPage = admin.call("AdminService/ListProjects", &request).await?;
        for Project { id, domains: own, state } in page.projects {
            // A token is an offset, so a project that is made meanwhile pushes another onto two pages.
            if ![ARCHIVED, SYSTEM_ARCHIVED].contains(&state) && ids.insert(id.clone()) {
                let served = own.into_iter().filter(|domain| domains.is_empty() || domains.contains(&domain.id));
                listed.extend(served.map(|domain| (id.clone(), domain)));
            }
        }
        if page.token.is_empty() {
            return Ok(listed);
        }
        if !tokens.insert(page.token.clone()) {
            return Err(Error::Unanswered(format!("it gave the page token {:?} twice", page.token)));
        }
        request.token = page.token;
    }
}

async fn tenant(admin: &Connection, project: String, domain: Domain) -> Tenant {
    const CLUSTER_RESOURCE: i32 = 1;
    let request = AttributesRequest { project, domain: domain.id.clone(), resource_type: CLUSTER_RESOURCE };
    let attributes = match admin.call("AdminService/GetProjectDomainAttributes", &request).await {
        Ok(AttributesResponse { attributes }) => {
            let found = attributes.and_then(|found| found.matching?.cluster_resource);
            Ok(found.unwrap_or_default().attributes)
        }
        Err(error) if error.is_not_found() => Ok(BTreeMap::new()),
        Err(error) => Err(format!("cannot get its attributes from flyteadmin: {error}")),
    };
    Tenant { project: request.project, domain, attributes }
}

// The fields that we use of the messages in `flyteidl.admin`.

#[derive(Message)]
struct ProjectListRequest {
    #[prost(uint32, tag = 1)]
    limit: u32,
    #[prost(string, tag = 2)]
    token: String,
    #[prost(string, tag = 3)]
    filters: String,
    #[prost(message, tag = 4)]
    sort_by: Option<Sort>,
}

/// Descending, which is the default.
#[derive(Message)]
struct Sort {
    #[prost(string, tag = 1)]
    key: String,
}

#[derive(Message)]
struct ProjectPage {
    #[prost(message, repeated, tag = 1)]
    projects: Vec<Project>,
    #[prost(string, tag = 2)]
    token: String,
}

#[derive(Message)]
struct Project {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(message, repeated, tag = 3)]
    domains: Vec<Domain>,
    #[prost(int32, tag = 6)]
    state: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Domain {
    #[prost(string, tag = 1)]
    pub(crate) id: String,
    #[prost(string, tag = 2)]
    pub(crate) name: String,
}

#[derive(Message)]
struct AttributesRequest {
    #[prost(string, tag = 1)]
    project: String,
    #[prost(string, tag = 2)]
    domain: String,
    #[prost(int32, tag = 3)]
    resource_type: i32,
}

#[derive(Message)]
struct AttributesResponse {
    #[prost(message, tag = 1)]
    attributes: Option<ProjectDomainAttributes>,
}

#[derive(Message)]
struct ProjectDomainAttributes {
    #[prost(message, tag = 3)]
    matching: Option<MatchingAttributes>,
}

#[derive(Message)]
struct MatchingAttributes {
    #[prost(message, tag = 2)]
    cluster_resource: Option<ClusterResourceAttributes>,
}

#[derive(Message)]
struct ClusterResourceAttributes {
    #[prost(btree_map = "string, string", tag = 1)]
    attributes: BTreeMap<String, String>,
}
