# These values make the chart grant the rights for the features that the specs turn on.
featureGates: {CapacityBuffer: true}
schedulerConfig: {podTopologySpread: {}}
