//! From xDS resources to rules, by the same checks as YAML.

use prost::Message;
use prost_types::Any;
use quotaline_policy::envoy::{Config, DescriptorConfig, LimitConfig, Options, RateLimitConfig};
use quotaline_policy::{Definitions, Problems, Rules};
use quotaline_proto::xds::{self, RateLimitUnit};

use super::TYPE_URL;
use crate::dropin::metadata::from_struct;

/// The error is for the server's log.
pub fn compile(resources: &[Any], envoy_options: Options) -> Result<Rules, String> {
    let envoy = resources.iter().map(config).collect::<Result<_, _>>()?;
    let mut problems = Problems::default();
    let rules =
        quotaline_policy::compile(&Definitions { envoy, envoy_options, ..Default::default() }, &mut problems);
    if problems.has_errors() { Err(problems.to_string()) } else { Ok(rules) }
}

fn config(resource: &Any) -> Result<Config, String> {
    if resource.type_url != TYPE_URL {
        return Err(format!("a resource has the type {:?}, not {TYPE_URL}", resource.type_url));
    }
    let config = xds::RateLimitConfig::decode(&*resource.value).map_err(|error| error.to_string())?;
    let descriptors = config.descriptors.into_iter().map(descriptor).collect();
    Ok(Config { domain: config.domain.into(), descriptors, ..Default::default() })
}

fn descriptor(it: xds::RateLimitDescriptor) -> DescriptorConfig {
    DescriptorConfig {
        key: it.key.into(),
        value: it.value,
        rate_limit: it.rate_limit.map(|policy| rate_limit(policy).into()),
        descriptors: it.descriptors.into_iter().map(descriptor).collect(),
        shadow_mode: it.shadow_mode,
        quota_mode: it.quota_mode,
        detailed_metric: it.detailed_metric,
        metadata: it.metadata.map(from_struct).unwrap_or_default(),
        ..Default::default()
    }
}

fn rate_limit(it: xds::RateLimitPolicy) -> RateLimitConfig {
    let unit = RateLimitUnit::try_from(it.unit)
        .map_or_else(|_| it.unit.to_string(), |unit| unit.as_str_name().into());
    RateLimitConfig {
        name: it.name,
        replaces: it.replaces.into_iter().map(|replaced| replaced.name.into()).collect(),
        unlimited: it.unlimited,
        limit: LimitConfig {
            unit: unit.into(),
            requests_per_unit: Some(it.requests_per_unit),
            ..Default::default()
        },
        ..Default::default()
    }
}
