//! From a kubeconfig to a client's settings. A kubeconfig is a credential and an instruction: only the fields that name a
//! server and prove an identity are taken, and no error repeats anything that it holds.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_api::{syntax, text, yaml};
use http::Uri;
use serde_json::Value;

/// A real one has a few certificates.
pub(crate) const MAX_BYTES: usize = 1 << 20;

const READS_A_FILE: &str = "would read a file of the manager";
const RUNS_A_PROGRAM: &str = "would run a program";
const ACTS_AS_ANOTHER: &str = "would act as another user";

/// Each field with what it would do, and whether it is refused outside the current context too.
const REFUSED: [(&str, &str, bool); 14] = [
    ("certificate-authority", READS_A_FILE, true),
    ("client-certificate", READS_A_FILE, true),
    ("client-key", READS_A_FILE, true),
    ("tokenFile", READS_A_FILE, true),
    ("insecure-skip-tls-verify", "would trust any server", true),
    ("proxy-url", "would send the requests through a proxy", true),
    ("as", ACTS_AS_ANOTHER, true),
    ("as-uid", ACTS_AS_ANOTHER, true),
    ("as-groups", ACTS_AS_ANOTHER, true),
    ("as-user-extra", ACTS_AS_ANOTHER, true),
    ("exec", RUNS_A_PROGRAM, false),
    ("auth-provider", RUNS_A_PROGRAM, false),
    ("username", "would send a password", false),
    ("password", "would send a password", false),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is not one document of YAML or JSON")]
    Malformed,
    #[error("it has {field}, which {effect}")]
    Field { field: &'static str, effect: &'static str },
    #[error("a cluster in it has no server")]
    NoServer,
    #[error("it has no current-context, or lacks the context of that name")]
    NoContext,
    #[error("it lacks the {0} that its current context names")]
    Missing(&'static str),
    #[error("its server is not an https URL")]
    NotHttps,
    #[error("its server is not a DNS name or an IP address, with at most a port and a path")]
    Server,
    #[error("its {0} is not a PEM file in base64")]
    NotPem(&'static str),
    #[error("its user has neither a token nor both client-certificate-data and client-key-data")]
    NoCredential,
    #[error("its token has a line break, or another character that no token has")]
    Token,
}

pub(crate) struct Access {
    pub(crate) config: kube::Config,
    /// What a server or a TLS library could repeat in an error.
    pub(crate) secrets: Vec<String>,
}

pub(crate) fn read(bytes: &[u8]) -> Result<Access, Refusal> {
    if bytes.len() > MAX_BYTES {
        return Err(Refusal::TooLarge);
    }
    let file = text::decode(bytes).ok().and_then(|text| yaml::documents_1_1(&text).ok());
    let Some([file @ Value::Object(_)]) = file.as_deref() else { return Err(Refusal::Malformed) };
    for (_, cluster) in entries(file, "cluster") {
        text_of(cluster, "server").ok_or(Refusal::NoServer)?;
    }
    entries(file, "cluster").chain(entries(file, "user")).try_for_each(|(_, entry)| check(entry, false))?;

    let named = |section, name: &Value| entries(file, section).find(|(its, _)| *its == name).map(|(_, entry)| entry);
    let context = named("context", &file["current-context"]).ok_or(Refusal::NoContext)?;
    let cluster = named("cluster", &context["cluster"]).ok_or(Refusal::Missing("cluster"))?;
    let user = named("user", &context["user"]).ok_or(Refusal::Missing("user"))?;
    [cluster, user].into_iter().try_for_each(|entry| check(entry, true))?;

    let server = server(text_of(cluster, "server").unwrap_or_default())?;
    let (host, token) = (server.host().unwrap_or_default().to_owned(), text_of(user, "token"));
    // The client would panic over one that cannot be a header.
    if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(Refusal::Token);
    }
    let mut config = kube::Config::new(server);
    config.tls_server_name = text_of(cluster, "tls-server-name").map(str::to_owned);
    config.disable_compression = cluster["disable-compression"] == true;
    config.root_cert = pem(cluster, "certificate-authority-data")?.map(|file| file.blocks);
    config.auth_info.token = token.map(Into::into);
    match (pem(user, "client-certificate-data")?, pem(user, "client-key-data")?) {
        (Some(certificate), Some(key)) => {
            (config.auth_info.client_certificate_data, config.auth_info.client_key_data) =
                (Some(certificate.base64), Some(key.base64.into()));
        }
        (None, None) if token.is_some() => {}
        _ => return Err(Refusal::NoCredential),
    }
    let secrets = token.map(str::to_owned).into_iter().chain(config.tls_server_name.clone()).chain([host]).collect();
    Ok(Access { config, secrets })
}

/// The name and the settings of each of its clusters, users or contexts.
fn entries<'a>(file: &'a Value, section: &'a str) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    file[format!("{section}s")].as_array().into_iter().flatten().map(move |entry| (&entry["name"], &entry[section]))
}

fn text_of<'a>(entry: &'a Value, field: &str) -> Option<&'a str> {
    entry[field].as_str().map(str::trim).filter(|text| !text.is_empty())
}

fn check(entry: &Value, is_current: bool) -> Result<(), Refusal> {
    let is_set = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        _ => true,
    };
    match REFUSED.into_iter().find(|(field, _, anywhere)| (is_current || *anywhere) && is_set(&entry[field])) {
        Some((field, effect, _)) => Err(Refusal::Field { field, effect }),
        None => Ok(()),
    }
}

fn server(url: &str) -> Result<Uri, Refusal> {
    let url: Uri = url.parse().map_err(|_| Refusal::Server)?;
    if url.scheme_str() != Some("https") {
        return Err(Refusal::NotHttps);
    }
    let host = url.host().unwrap_or_default();
    let is_host = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || syntax::dns_subdomain(&host.trim_end_matches('.').to_ascii_lowercase()).is_ok();
    let has_login = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
    if is_host && !has_login && url.query().is_none() { Ok(url) } else { Err(Refusal::Server) }
}

struct Pem {
    base64: String,
    blocks: Vec<Vec<u8>>,
}

/// The `base64` program may have broken the field into lines.
fn pem(entry: &Value, field: &'static str) -> Result<Option<Pem>, Refusal> {
    let Some(text) = text_of(entry, field).map(|text| text.split_whitespace().collect::<String>()) else {
        return Ok(None);
    };
    let blocks = BASE64_STANDARD.decode(&text).ok().and_then(|file| pem::parse_many(file).ok());
    let blocks = blocks.filter(|blocks| !blocks.is_empty()).ok_or(Refusal::NotPem(field))?;
    Ok(Some(Pem { base64: text, blocks: blocks.into_iter().map(pem::Pem::into_contents).collect() }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn file(cluster: &Value, user: &Value, other_user: &Value) -> String {
        let mut file = json!({
            "current-context": "s3cr3t",
            "contexts": [{"name": "s3cr3t", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://s3cr3t.example:6443/path"}}],
            "users": [{"name": "u", "user": {"token": "s3cr3t"}}, {"name": "other", "user": other_user}],
        });
        json_patch::merge(&mut file["clusters"][0]["cluster"], cluster);
        json_patch::merge(&mut file["users"][0]["user"], user);
        file.to_string()
    }

    fn outcome(file: &str) -> String {
        let outcome = read(file.as_bytes()).map_or_else(|refusal| refusal.to_string(), |_| "accepted".into());
        assert!(!outcome.contains("s3cr3t"), "{outcome}");
        outcome
    }

    #[test]
    fn only_a_server_over_tls_and_an_inline_credential_are_taken() {
        let none = json!({});
        let of_cluster = [
            (json!({"insecure-skip-tls-verify": false, "extensions": [{"name": "x"}]}), "accepted"),
            (json!({"server": "https://[::1]:6443"}), "accepted"),
            (json!({"server": ""}), "has no server"),
            (json!({"server": "http://s3cr3t.example"}), "not an https URL"),
            (json!({"server": "s3cr3t.example:6443"}), "not an https URL"),
            (json!({"server": "https://me:s3cr3t@a.example"}), "not a DNS name"),
            (json!({"server": "https://s3cr3t_.example"}), "not a DNS name"),
            (json!({"server": "https://a.example/?s3cr3t"}), "not a DNS name"),
            (json!({"insecure-skip-tls-verify": true}), "has insecure-skip-tls-verify"),
            (json!({"certificate-authority": "/s3cr3t"}), "has certificate-authority,"),
            (json!({"certificate-authority-data": "s3cr3t"}), "certificate-authority-data is not a PEM file"),
            (json!({"proxy-url": "https://s3cr3t.example"}), "has proxy-url"),
        ];
        for (cluster, want) in of_cluster {
            assert!(outcome(&file(&cluster, &none, &none)).contains(want), "{cluster}");
        }
        let anywhere = ["tokenFile", "client-certificate", "client-key", "as", "as-uid", "as-groups", "as-user-extra"];
        for field in anywhere.into_iter().chain(["exec", "auth-provider", "username", "password"]) {
            let user = json!({field: "s3cr3t"});
            assert!(outcome(&file(&none, &user, &none)).starts_with(&format!("it has {field},")), "{field}");
            assert_eq!(outcome(&file(&none, &none, &user)) == "accepted", !anywhere.contains(&field), "{field}");
        }
        assert!(outcome(&file(&none, &json!({"token": null}), &none)).contains("neither a token"));
        for token in ["s3cr3t\nb", "s3cr3t\0", "s3cr3t\u{a0}b"] {
            assert!(outcome(&file(&none, &json!({"token": token}), &none)).contains("its token has"), "{token:?}");
        }
    }

    #[test]
    fn what_is_no_kubeconfig_is_refused_without_being_repeated() {
        let cases = [
            ("token: [s3cr3t", "not one document"),
            ("s3cr3t: 1\ns3cr3t: 2", "not one document"),
            ("s3cr3t", "not one document"),
            ("current-context: s3cr3t", "no current-context"),
            ("current-context: a\ncontexts: [{name: a, context: {cluster: s3cr3t}}]", "lacks the cluster"),
            (&"#".repeat(MAX_BYTES + 1), "larger than 1 MiB"),
        ];
        for (file, want) in cases {
            assert!(outcome(file).contains(want), "{want}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let authority = BASE64_STANDARD.encode("-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n");
        let (first, second) = authority.split_at(40);
        let yaml = format!(
            "\u{feff}---\r\ncurrent-context: a\r\ncontexts: [{{name: a, context: {{cluster: c, user: u}}}}]\r\n\
             users: [{{name: u, user: {{token: \"abc\\n\"}}}}]\r\nclusters:\r\n- name: c\r\n  cluster:\r\n    \
             server: https://A.example\r\n    certificate-authority-data: {first}\r\n      {second}\r\n"
        );
        let Access { config, secrets } = read(yaml.as_bytes()).unwrap();
        assert_eq!((config.root_cert, secrets), (Some(vec![vec![1, 2, 3]]), vec!["abc".into(), "A.example".into()]));
    }
}
