//! The self-signed certificate that all replicas share, and its rotation.
//!
//! A new certificate is first only trusted, and is served a little later. The old one stays trusted until the rotation
//! after that. So the API server accepts whichever certificate any replica has loaded, and no request fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::SystemTime,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use x509_parser::extensions::GeneralName;

const LIFE: SignedDuration = SignedDuration::from_hours(24 * 365);
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(24 * 120);
/// For API servers whose clocks are behind ours.
const BACKDATE: SignedDuration = SignedDuration::from_hours(1);
/// For every API server to learn the new `caBundle`.
const PROPAGATION: SignedDuration = SignedDuration::from_secs(10);

/// The Secret's data.
pub(super) type Files = BTreeMap<String, ByteString>;

pub(super) const TRUSTED: &str = "ca.crt";
const SERVED: [&str; 2] = ["tls.crt", "tls.key"];
const NEXT: [&str; 2] = ["next.crt", "next.key"];

/// A certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    WaitUntil(Timestamp),
    /// There is nothing fit to serve, so a new certificate is served at once.
    Replace,
    Stage,
    Promote,
}

impl Identity {
    pub(super) fn served(files: &Files) -> Option<Self> {
        Self::read(files, SERVED)
    }

    fn read(files: &Files, [certificate, key]: [&str; 2]) -> Option<Self> {
        Some(Self { certificate: files.get(certificate)?.0.clone(), key: files.get(key)?.0.clone() })
    }

    fn files(self, [certificate, key]: [&str; 2]) -> [(String, ByteString); 2] {
        [(certificate.to_owned(), ByteString(self.certificate)), (key.to_owned(), ByteString(self.key))]
    }

    fn issue(names: &[String], now: Timestamp) -> Result<Self, rcgen::Error> {
        let mut params = rcgen::CertificateParams::new(names)?;
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("berth-{}", now.as_second()));
        params.not_before = SystemTime::from(now - BACKDATE).into();
        params.not_after = SystemTime::from(now + LIFE).into();
        // A busy API server opens many connections, and a handshake with the default, P-384, costs both sides far more.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { certificate: params.self_signed(&key)?.pem().into(), key: key.serialize_pem().into() })
    }

    fn names(&self) -> Option<BTreeSet<String>> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(&self.certificate).ok()?;
        let certificate = pem.parse_x509().ok()?;
        let text = |name: &GeneralName| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(octets) => {
                let address = <[u8; 4]>::try_from(octets).map(IpAddr::from);
                address.or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok().map(|address| address.to_string())
            }
            _ => None,
        };
        Some(certificate.subject_alternative_name().ok()??.value.general_names.iter().filter_map(text).collect())
    }

    /// When it was issued and when it expires, if it is whole and has all these names.
    fn validity(&self, names: &[String]) -> Option<(Timestamp, Timestamp)> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(&self.certificate).ok()?;
        let certificate = pem.parse_x509().ok()?;
        let key = rcgen::KeyPair::from_pem(str::from_utf8(&self.key).ok()?).ok()?;
        let listed = self.names()?;
        let has =
            |name: &String| listed.contains(&name.parse().map_or_else(|_| name.clone(), |ip: IpAddr| ip.to_string()));
        let is_whole = key.public_key_raw() == certificate.public_key().subject_public_key.as_ref();
        let [from, until] =
            [certificate.validity().not_before, certificate.validity().not_after].map(|time| time.timestamp());
        let times = Timestamp::from_second(from + BACKDATE.as_secs()).ok().zip(Timestamp::from_second(until).ok());
        times.filter(|_| is_whole && names.iter().all(has))
    }
}

/// `trusted_since` is when we saw every `caBundle` match the Secret.
pub(super) fn plan(files: &Files, names: &[String], trusted_since: Option<Timestamp>, now: Timestamp) -> Step {
    let validity = |slot| Identity::read(files, slot)?.validity(names).filter(|(_, expires)| *expires > now);
    let Some((_, expires)) = validity(SERVED).filter(|_| files.contains_key(TRUSTED)) else { return Step::Replace };
    let (due, step) = match validity(NEXT) {
        Some((issued, _)) => (trusted_since.unwrap_or(now).max(issued) + PROPAGATION, Step::Promote),
        None => (expires - RENEW_BEFORE, Step::Stage),
    };
    if due <= now { step } else { Step::WaitUntil(due) }
}

/// The Secret's data after a step.
pub(super) fn apply(step: &Step, files: &Files, names: &[String], now: Timestamp) -> Result<Files, rcgen::Error> {
    let served = Identity::served(files);
    let (served, next, trusted) = match step {
        Step::WaitUntil(_) => return Ok(files.clone()),
        Step::Promote => (Identity::read(files, NEXT), None, files.get(TRUSTED).cloned().unwrap_or_default().0),
        Step::Replace | Step::Stage => {
            // Were the old names dropped, two managers with different hosts would replace it in turn for ever.
            let mut all = served.as_ref().and_then(Identity::names).unwrap_or_default();
            all.extend(names.iter().cloned());
            let new = Identity::issue(&Vec::from_iter(all), now)?;
            let old = served.iter().filter(|old| old.validity(&[]).is_some());
            let trusted = old.chain([&new]).flat_map(|identity| identity.certificate.clone()).collect();
            if *step == Step::Stage { (served, Some(new), trusted) } else { (Some(new), None, trusted) }
        }
    };
    let identities = served.map(|served| served.files(SERVED)).into_iter().chain(next.map(|next| next.files(NEXT)));
    Ok(identities.flatten().chain([(TRUSTED.to_owned(), ByteString(trusted))]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn names() -> Vec<String> {
        vec!["berth.example".into(), "127.0.0.1".into()]
    }

    fn trusts(bundle: &Files, served_from: &Files) -> bool {
        let text = |file: &ByteString| String::from_utf8(file.0.clone()).unwrap();
        text(&bundle[TRUSTED]).contains(&text(&served_from["tls.crt"]))
    }

    #[test]
    fn a_certificate_is_trusted_before_it_is_served_and_after() {
        let names = names();
        assert_eq!(plan(&Files::new(), &names, None, START), Step::Replace);
        let first = apply(&Step::Replace, &Files::new(), &names, START).unwrap();
        let due = START + LIFE - RENEW_BEFORE;
        assert_eq!(plan(&first, &names, Some(START), START), Step::WaitUntil(due));

        assert_eq!(plan(&first, &names, Some(START), due), Step::Stage);
        let staged = apply(&Step::Stage, &first, &names, due).unwrap();
        assert_eq!(Identity::served(&staged), Identity::served(&first));
        let later = due + PROPAGATION * 5;
        assert_eq!(
            plan(&staged, &names, None, later),
            Step::WaitUntil(later + PROPAGATION),
            "the bundles are not in place"
        );

        assert_eq!(plan(&staged, &names, Some(due), due + PROPAGATION), Step::Promote);
        let second = apply(&Step::Promote, &staged, &names, due + PROPAGATION).unwrap();
        assert_ne!(Identity::served(&second), Identity::served(&first));
        assert!(trusts(&staged, &second) && trusts(&second, &first));
        assert_eq!(plan(&second, &names, Some(due), later), Step::WaitUntil(due + LIFE - RENEW_BEFORE));
    }

    #[test]
    fn a_key_is_of_the_curve_with_the_cheapest_handshake() {
        let files = apply(&Step::Replace, &Files::new(), &names(), START).unwrap();
        let key = rcgen::KeyPair::from_pem(str::from_utf8(&files["tls.key"].0).unwrap()).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }

    #[test]
    fn managers_with_different_hosts_settle_on_one_certificate() {
        let hosts = [names(), vec!["other.example".into(), "0:0::1".into()]];
        let files =
            hosts.iter().fold(Files::new(), |files, names| apply(&Step::Replace, &files, names, START).unwrap());
        for names in hosts {
            assert_eq!(plan(&files, &names, Some(START), START), Step::WaitUntil(START + LIFE - RENEW_BEFORE));
        }
    }

    #[test]
    fn a_certificate_that_cannot_serve_is_replaced_at_once() {
        let issue = || apply(&Step::Replace, &Files::new(), &names(), START).unwrap();
        let with =
            |file: &str, contents: ByteString| issue().into_iter().chain([(file.to_owned(), contents)]).collect();
        let cases: [(_, Files, _, _); 4] = [
            ("expired", issue(), names(), START + LIFE),
            ("for another name", issue(), vec!["127.0.0.2".into()], START),
            ("garbled", with("tls.crt", ByteString(b"x".into())), names(), START),
            ("with another's key", with("tls.key", issue()["tls.key"].clone()), names(), START),
        ];
        for (case, files, names, now) in cases {
            assert_eq!(plan(&files, &names, Some(START), now), Step::Replace, "{case}");
        }
    }
}
