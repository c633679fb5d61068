# These bring the rights for the settings that specs use.
featureGates: {CapacityBuffer: true}
schedulerConfig: {podTopologySpread: {}}
