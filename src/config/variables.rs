//! `${VAR}` in the file's strings. A bare `$` is left alone, as SQL and passwords hold it.

/// `$${` stands for a literal `${`. A variable's value is not expanded again.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("`${` must be followed by a variable's name and `}`; write `$${` for a literal one")?;
        let value = lookup(name).ok_or_else(|| format!("the environment variable {name} is not set"))?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        expand(text, |name| (name == "A").then(|| "${A}\"".to_owned()))
    }

    #[test]
    fn values_are_inserted_once_and_other_dollars_stay() {
        assert_eq!(expanded("$1 $$ $A ${A} $${A}").unwrap(), "$1 $$ $A ${A}\" ${A}");
    }

    #[test]
    fn unset_and_malformed_variables_are_refused() {
        for text in ["${B}", "${A", "${}", "${A:-x}"] {
            assert!(expanded(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_can_be_escaped_and_any_value_is_inserted_as_it_is(text in r"(\$\{A\}|[${}Aé]){0,8}") {
            expanded(&text).ok();
            prop_assert_eq!(expanded(&text.replace("${", "$${")), Ok(text.clone()));
            prop_assert_eq!(expand("<${A}>", |_| Some(text.clone())), Ok(format!("<{text}>")));
        }
    }
}
