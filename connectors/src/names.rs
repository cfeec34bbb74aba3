//! Fitting a name into a server's limit on its length.

/// `name` if it `fits`, or else its start and a hash that keeps it apart from others with that start.
pub(crate) fn shortened(mut name: String, fits: impl Fn(&str) -> bool) -> String {
    if fits(&name) {
        return name;
    }
    let mark = format!("_{:08x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 32);
    while !fits(&[&*name, &mark].concat()) {
        name.pop();
    }
    name + &mark
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shortened_names_fit_and_stay_apart(name in "[aé🌊]{0,60}") {
            let [left, right] = ["a", "b"].map(|end| shortened(name.clone() + end, |name| name.len() <= 63));
            prop_assert!(left.len() <= 63 && left != right);
            prop_assert_eq!(left == name.clone() + "a", name.len() < 63);
        }
    }
}
