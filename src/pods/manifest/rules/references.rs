//! A static pod must be able to start with no API server, so it may not refer to API objects.

use super::{
    Pod,
    field::{Check, is_among},
};

const REFERS: &str = "refers to an API object, which a static pod may not";
const API_VOLUMES: &str =
    "azureFile, configMap, csi, ephemeral, glusterfs, persistentVolumeClaim, secret";

pub fn check(pod: Pod, minor: u32) -> Check {
    let spec = pod.spec;
    let volumes = || spec.get("volumes").items();
    let projections = || volumes().flat_map(|volume| volume.get("projected.sources").items());
    let accounts = [
        spec.get("serviceAccountName").filled(),
        spec.get("serviceAccount").filled(),
    ];

    if minor >= 33 {
        spec.get("resourceClaims").filled().forbidden(REFERS)?;
    }
    for projection in projections() {
        projection.get("clusterTrustBundle").forbidden(REFERS)?;
        if !accounts.iter().any(|account| account.is_set()) {
            projection.get("serviceAccountToken").forbidden(REFERS)?;
        }
    }
    let is_declared = |name| {
        let mut claims = spec.get("resourceClaims").items();
        claims.any(|claim| claim.get("name").text() == name)
    };
    for claim in (pod.containers()).flat_map(|container| container.get("resources.claims").items())
    {
        let name = claim.get("name");
        name.demand(
            is_declared(name.text()),
            "must be among the pod's resourceClaims",
        )?;
    }
    if minor < 34 {
        return Ok(());
    }

    accounts
        .iter()
        .try_for_each(|account| account.forbidden(REFERS))?;
    for secret in spec.get("imagePullSecrets").items() {
        secret.get("name").filled().forbidden(REFERS)?;
    }
    for container in pod.containers() {
        for source in container.get("envFrom").items() {
            source.get("configMapRef").forbidden(REFERS)?;
            source.get("secretRef").forbidden(REFERS)?;
        }
        for variable in container.get("env").items() {
            variable
                .get("valueFrom.configMapKeyRef")
                .forbidden(REFERS)?;
            variable.get("valueFrom.secretKeyRef").forbidden(REFERS)?;
        }
    }
    for (kind, source) in volumes().flat_map(super::Field::entries) {
        source.demand(!is_among(kind, API_VOLUMES), REFERS)?;
        source.get("secretRef.name").filled().forbidden(REFERS)?;
    }
    for projection in projections() {
        for (kind, source) in projection.entries() {
            source.demand(kind == "downwardAPI", REFERS)?;
        }
        projection.get("downwardAPI").required()?;
    }
    Ok(())
}
