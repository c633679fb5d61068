// Package bootstrap turns a virtual machine into a node: it finds the cluster's address and CA,
// issues a bootstrap token for each claim, and writes the cloud-init seed that joins with them.
// Of Joiner's packages, it may import only the API and corecompat.
//
// The join runs on the first boot only, after the user's own user data. If it fails, it is run
// again until the token expires. The token stays in the seed, and in cloud-init's copy of the seed,
// for the machine's whole life, so Joiner revokes it as soon as the node has registered.
//
// # Custom templates
//
// A custom join is a Go template of a shell script, which must be safe to run twice. Without
// a #! line it runs under "sh -e". Every value is printed as one quoted shell word, so write
// --name={{.Name}} without quotes. {{raw .Name}} leaves a value unquoted, as for a here-document.
//
//	.Name         the Node's name
//	.ProviderID   the Node's provider ID
//	.NodeIP       its address, or empty with DHCP
//	.Endpoint     the API server, as https://HOST:PORT
//	.CA           the cluster's CA bundle, in PEM
//	.CAFile       a file that holds .CA
//	.Token        the bootstrap token; prefer a file, since commands get logged
//	.TokenFile    a file that holds .Token
//	.Kubeconfig   a bootstrap kubeconfig file with the endpoint, the CA and the token
//	.Labels       KEY=VALUE,... of the labels that a kubelet may set; also a map for range and index
//	.Taints       KEY=VALUE:EFFECT,...
//	.KubeletArgs  one word for each flag that the kubelet needs: provider ID, node IP, labels,
//	              taints, pod limit, reservations and eviction thresholds; also a list for range
//
// The files are removed when the join ends.
package bootstrap
