//! Findings about the settings by which a cluster can lose messages that it has acknowledged.

use rowtide_pipeline::{Finding, Result};

use super::cluster::{Cluster, Config};
use super::settings::DURABILITY;

pub(super) async fn shapes_topic(cluster: &Cluster) -> Result<Vec<Finding>> {
    let loss = "and a consumer can read no message whose shape has expired";
    review(cluster, &cluster.settings.shapes_topic(), &cluster.settings.shapes_config(), loss).await
}

pub(super) async fn table_topic(cluster: &Cluster, topic: &str) -> Result<Vec<Finding>> {
    review(cluster, topic, &cluster.settings.topic_config, "and no new target can be built from it then").await
}

/// A topic that does not exist yet is judged as it would be created, with `planned`. Settings that this
/// user may not see give no finding.
async fn review(cluster: &Cluster, topic: &str, planned: &[(String, String)], loss: &str) -> Result<Vec<Finding>> {
    let layout = cluster.layout(topic).await?;
    let exists = layout.replicas.is_some();
    let (config, replicas) = match layout.replicas {
        Some(replicas) => (cluster.topic_config(topic).await?, Some(replicas)),
        None => {
            let mut config = cluster.broker_config(layout.brokers.first().copied().unwrap_or_default()).await?;
            let default = config.get("default.replication.factor").and_then(|factor| factor.parse().ok());
            config.retain(|name, _| DURABILITY.contains(&name.as_str()));
            config.extend(planned.iter().cloned());
            (config, usize::try_from(cluster.settings.replication).ok().or(default))
        }
    };
    let has = if exists { "has" } else { "would have" };
    let set = |name: &str, value: &str| {
        if !exists {
            return format!("Put topic-config.{name}={value} in the producer's URL");
        }
        let broker = cluster.settings.broker();
        format!("Run kafka-configs.sh --bootstrap-server {broker} --alter --topic {topic} --add-config {name}={value}")
    };

    let mut findings = Vec::new();
    if let Some(policy) = config.get("cleanup.policy").filter(|_| expires(&config)) {
        let cause = format!("the topic {topic} {has} cleanup.policy={policy}, so its messages expire, {loss}");
        findings.push(Finding::warning(cause, set("cleanup.policy", "compact")));
    }
    if layout.brokers.len() < 2 {
        return Ok(findings);
    }
    let is = |name: &str, value: &str| config.get(name).is_some_and(|found| found == value);
    let loses = "so the loss of one broker can lose messages that were acknowledged";
    if replicas == Some(1) {
        let factor = layout.brokers.len().min(3);
        let fix = match exists {
            true => format!("Give it {factor} with kafka-reassign-partitions.sh, and then min.insync.replicas=2"),
            false => format!("Put replication={factor}&topic-config.min.insync.replicas=2 in the producer's URL"),
        };
        findings.push(Finding::warning(format!("the topic {topic} {has} one replica, {loses}"), fix));
        return Ok(findings);
    }
    for (name, (unsafe_value, safe_value)) in DURABILITY.into_iter().zip([("1", "2"), ("true", "false")]) {
        if is(name, unsafe_value) {
            let cause = format!("the topic {topic} {has} {name}={unsafe_value}, {loses}");
            findings.push(Finding::warning(cause, set(name, safe_value)));
        }
    }
    Ok(findings)
}

fn expires(config: &Config) -> bool {
    let deletes = config.get("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
    let has_age_limit = config.get("retention.ms").is_none_or(|limit| limit != "-1");
    deletes && (has_age_limit || config.get("retention.bytes").is_some_and(|limit| limit != "-1"))
}
