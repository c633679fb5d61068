# Two machines on one libvirt host at all times, whatever pods there are. Change the number with kubectl scale.
# Put in your own hosts, image and network. The Secret lies in Joiner's namespace.
apiVersion: joiner.dev/v1alpha1
kind: LibvirtNodeClass
metadata:
  name: libvirt-static
spec:
  hosts:
    - {name: host-1, uri: "qemu+ssh://joiner@host-1.example.com/system", secretName: libvirt-ssh}
    - {name: host-2, uri: "qemu+ssh://joiner@host-2.example.com/system", secretName: libvirt-ssh}
  image:
    url: https://images.example.com/joiner-node.qcow2
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  network:
    bridge: br0
    cidr: 10.0.4.0/24
    range: {start: 10.0.4.150, end: 10.0.4.159}
    gateway: 10.0.4.1
    dns: [10.0.4.1]
  shapes:
    - {name: service, cpus: 4, memory: 16Gi, disk: 100Gi}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: libvirt-static
spec:
  replicas: 2
  template:
    spec:
      nodeClassRef: {group: joiner.dev, kind: LibvirtNodeClass, name: libvirt-static}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [reserved]}
        # A node's zone is the name of its host.
        - {key: topology.kubernetes.io/zone, operator: In, values: [host-1]}
