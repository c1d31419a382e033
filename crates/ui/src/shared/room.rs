//! Whether there is room for another visit.

use std::time::Instant;

/// One user can have any number of tokens, and must not fill the server with them.
const MOST_PER_USER: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Room<Id> {
    Free,
    /// In place of the user's own visit that was used longest ago.
    Replacing(Id),
    Full,
}

/// `visits` has the user of each, and when it was last used. No one takes another user's place, since the two pages
/// would then list the cluster in turns.
pub(super) fn room<Id: Clone>(visits: &[(Id, &str, Instant)], user: &str, most: usize) -> Room<Id> {
    let own = || visits.iter().filter(|(_, its, _)| *its == user);
    if visits.len() < most && own().count() < MOST_PER_USER {
        return Room::Free;
    }
    own().min_by_key(|(.., used)| *used).map_or(Room::Full, |(id, ..)| Room::Replacing(id.clone()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_user_takes_only_free_places_or_their_own() {
        let cases: [(&[&str], _, _); 5] = [
            (&[], 1, Room::Free),
            (&["bob", "ada", "ada"], 9, Room::Free),
            (&["bob", "ada", "ada", "ada"], 9, Room::Replacing(1)),
            (&["bob", "ada"], 2, Room::Replacing(1)),
            (&["bob", "bob"], 2, Room::Full),
        ];
        let start = Instant::now();
        for (users, most, want) in cases {
            let visits: Vec<_> = (0..).zip(users).map(|(i, user)| (i, *user, start + Duration::from_secs(i))).collect();
            assert_eq!(room(&visits, "ada", most), want, "{users:?}");
        }
    }
}
