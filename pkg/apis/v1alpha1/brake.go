package v1alpha1

// AnnotationLaunchedFor is written on a NodeClaim. As JSON, it maps each workload that the machine
// is for to the number of the attempt, which is 1 unless earlier machines have failed that workload.
const AnnotationLaunchedFor = Group + "/launched-for"
