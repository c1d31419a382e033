//! The projects and their domains, from the configuration or from flyteadmin.

use std::collections::{BTreeMap, BTreeSet};

use berth_flyteadmin::{
    Client, Error,
    proto::admin::{
        Domain, MatchableResource, ProjectDomainAttributesGetRequest, ProjectListRequest, Sort,
        matching_attributes::Target, project::ProjectState,
    },
};
use futures::{StreamExt, stream};

use crate::config::{ProjectsFrom, Settings};

const PAGE: u32 = 100;
const CALLS_IN_FLIGHT: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListError {
    #[error("cannot list flyteadmin's projects: {0}")]
    Call(#[from] Error),
    #[error("cannot list flyteadmin's projects: it gave the page token {0:?} twice")]
    RepeatedToken(String),
}

/// One domain of one project.
#[derive(Debug)]
pub(crate) struct Tenant {
    pub(crate) project: String,
    pub(crate) domain: Domain,
    /// Without its attributes it is not synced, since the defaults would replace them.
    pub(crate) attributes: Result<BTreeMap<String, String>, Error>,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) tenants: Vec<Tenant>,
    /// Why `tenants` is only what was last known.
    pub(crate) failure: Option<ListError>,
}

pub(crate) struct Projects {
    pub(crate) listing: Listing,
    admin: Option<Client>,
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
            admin: (resources.projects_from == ProjectsFrom::Flyteadmin).then(|| Client::new(flyteadmin.clone())),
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
            Err(error) => self.listing.failure = Some(error),
        }
    }
}

/// Newest first, so that a new project waits for no other.
async fn list(admin: &Client, domains: &[String]) -> Result<Vec<(String, Domain)>, ListError> {
    let mut request = ProjectListRequest {
        limit: PAGE,
        token: String::new(),
        filters: format!("ne(state,{})", i32::from(ProjectState::Archived)),
        sort_by: Some(Sort { key: "created_at".into() }),
    };
    let (mut listed, mut ids, mut tokens) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    loop {
        let page = admin.call(request.clone()).await?;
        for project in page.projects {
            let is_archived = matches!(project.state(), ProjectState::Archived | ProjectState::SystemArchived);
            // A token is an offset, so a project that is made meanwhile pushes another onto two pages.
            if !is_archived && ids.insert(project.id.clone()) {
                let served =
                    project.domains.into_iter().filter(|domain| domains.is_empty() || domains.contains(&domain.id));
                listed.extend(served.map(|domain| (project.id.clone(), domain)));
            }
        }
        if page.token.is_empty() {
            return Ok(listed);
        }
        if !tokens.insert(page.token.clone()) {
            return Err(ListError::RepeatedToken(page.token));
        }
        request.token = page.token;
    }
}

async fn tenant(admin: &Client, project: String, domain: Domain) -> Tenant {
    let resource_type = MatchableResource::ClusterResource.into();
    let request =
        ProjectDomainAttributesGetRequest { project: project.clone(), domain: domain.id.clone(), resource_type };
    let attributes = match admin.call(request).await {
        Ok(response) => {
            let found = response.attributes.and_then(|found| found.matching_attributes?.target);
            Ok(found.map(|Target::ClusterResourceAttributes(own)| own.attributes).unwrap_or_default())
        }
        Err(error) if error.is_not_found() => Ok(BTreeMap::new()),
        Err(error) => Err(error),
    };
    Tenant { project, domain, attributes }
}
