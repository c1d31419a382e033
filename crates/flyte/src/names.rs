//! The names that Flyte gives to things, and the strings that it relies on.

pub const START_NODE: &str = "start-node";
pub const END_NODE: &str = "end-node";
/// The entry of `subNodeStatus` under which a dynamic task's nodes run.
pub const DYNAMIC_NODE: &str = "dynamic-node";
pub const GPU: &str = "nvidia.com/gpu";

pub const FINALIZER: &str = "flyte.org/finalizer";
pub const OLD_FINALIZER: &str = "flyte-finalizer";
pub const POD_FINALIZER: &str = "flyte.org/finalizer-k8s";

/// On pods and Workloads: the ids from the top-level node down to theirs, joined by `/`.
pub const NODE_ANNOTATION: &str = "berth.dev/node";
/// The annotation that names the container whose end is the task's.
pub const PRIMARY_CONTAINER: &str = "primary_container_name";
/// On an execution that flyteadmin did not create, and is not told of.
pub const STANDALONE: &str = "berth.dev/standalone";
/// On a child execution: the name of the one that waits for it.
pub const PARENT: &str = "berth.dev/parent";

/// The folder of a namespace's part of the store that holds local files which were given as inputs.
pub const UPLOADS: &str = "raw/uploads";

pub mod label {
    pub const TERMINATION_STATUS: &str = "termination-status";
    pub const TERMINATED: &str = "terminated";
    pub const COMPLETED_TIME: &str = "completed-time";
    pub const HOUR_OF_DAY: &str = "hour-of-day";
    pub const EXECUTION_ID: &str = "execution-id";
    pub const WORKFLOW_NAME: &str = "workflow-name";
    pub const SHARD_KEY: &str = "shard-key";
    /// On a completed workflow whose history has been dealt with. Its values follow.
    pub const HISTORY: &str = "berth.dev/history";
    pub const SAVED: &str = "saved";
    /// Without the logs of some pods.
    pub const PARTIAL: &str = "partial";
    pub const NOT_SAVED: &str = "failed";
}

fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn letter(alphabet: &[u8], index: u64) -> char {
    alphabet[usize::try_from(index).unwrap_or(0) % alphabet.len()].into()
}

/// The parts joined by `-`, or a hash of that if it is longer than `max`.
pub fn fixed_length_id(max: usize, parts: &[&str]) -> String {
    let joined = parts.iter().copied().skip_while(|part| part.is_empty()).collect::<Vec<_>>().join("-");
    if joined.len() <= max {
        return joined;
    }
    base32(&fnv(&joined).to_be_bytes())
}

/// `f`, and the hash in Flyte's base 32.
fn base32(hash: &[u8]) -> String {
    let bit = |at: usize| hash.get(at / 8).map_or(0, |byte| u64::from(byte >> (7 - at % 8) & 1));
    let digits =
        (0..hash.len() * 8).step_by(5).map(|first| (first..first + 5).fold(0, |digit, at| digit << 1 | bit(at)));
    std::iter::once('f').chain(digits.map(|digit| letter(b"abcdefghijklmnopqrstuvwxyz123456", digit))).collect()
}

/// The name of the execution that a launch-plan node starts. It must be unique in its project, so the hash has 64 bits.
pub fn child_execution(parent: &str, node: &str, attempt: u32) -> String {
    let joined = format!("{parent}-{node}-{attempt}");
    if joined.len() <= 20 && sanitize(&joined) == joined {
        return joined;
    }
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    base32(&joined.bytes().fold(0xcbf2_9ce4_8422_2325, step).to_be_bytes())
}

/// As a DNS label, which is also a valid label value.
pub fn sanitize(text: &str) -> String {
    let letters = text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    letters.take(63).collect::<String>().trim_matches('-').to_owned()
}

pub fn shard_key(execution: &str) -> u32 {
    fnv(execution) % 32
}

/// Two characters that spread raw data over a bucket's prefixes.
pub fn raw_shard(name: &str) -> String {
    let index = u64::from(fnv(name) % 1296);
    [index / 36, index % 36].map(|digit| letter(b"abcdefghijklmnopqrstuvwxyz0123456789", digit)).iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_that_flyte_gives() {
        assert_eq!(fixed_length_id(20, &["", "", "n0"]), "n0");
        assert_eq!(fixed_length_id(50, &["abc", "n0", "0"]), "abc-n0-0");
        assert_eq!(fixed_length_id(20, &[&"x".repeat(24)]), "fuaa3aji");
        assert_eq!(
            ["abc", &"x".repeat(20)].map(|parent| child_execution(parent, "n0", 0)),
            ["abc-n0-0", "fzvzjrfsnfhvjg"]
        );
        assert_eq!(shard_key("name"), 6);
        assert_eq!(sanitize("_My.flow_é"), "my-flow");
        assert_eq!(sanitize(&"a".repeat(99)).len(), 63);
    }
}
