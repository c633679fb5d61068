package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Filter selects price rows.
type Filter func(Price) bool

// filterFields maps each field name that a filter may use to the name of that field in a price row.
var filterFields = map[string]string{
	"armRegionName": "armRegionName", "armSkuName": "armSkuName", "currencyCode": "currencyCode",
	"location": "location", "meterId": "meterId", "meterName": "meterName", "priceType": "type",
	"productId": "productId", "productName": "productName", "serviceFamily": "serviceFamily",
	"serviceId": "serviceId", "serviceName": "serviceName", "skuId": "skuId", "skuName": "skuName",
	"type": "type", "unitOfMeasure": "unitOfMeasure",
}

var (
	filterToken     = regexp.MustCompile(`'(?:[^']|'')*'|\w+|\S`)
	filterFunctions = map[string]func(s, part string) bool{
		"contains": strings.Contains, "startswith": strings.HasPrefix, "endswith": strings.HasSuffix,
	}
)

// ParseFilter parses the OData that the Retail Prices API takes: eq, ne, and, or,
// parentheses, contains, startswith and endswith. Values are case-sensitive.
func ParseFilter(text string) (Filter, error) {
	p := &filterParser{tokens: filterToken.FindAllString(text, -1)}
	if len(p.tokens) == 0 {
		return func(Price) bool { return true }, nil
	}
	filter := p.anyOf()
	if len(p.tokens) > 0 {
		p.fail(p.next(), `"and" or "or"`)
	}
	return filter, p.err
}

// filterParser is a recursive-descent parser. It records the first error in err, and drops the remaining tokens.
type filterParser struct {
	tokens []string
	err    error
}

func (p *filterParser) anyOf() Filter {
	terms := []Filter{p.allOf()}
	for p.accept("or") {
		terms = append(terms, p.allOf())
	}
	return func(row Price) bool { return slices.ContainsFunc(terms, func(f Filter) bool { return f(row) }) }
}

func (p *filterParser) allOf() Filter {
	terms := []Filter{p.term()}
	for p.accept("and") {
		terms = append(terms, p.term())
	}
	return func(row Price) bool { return !slices.ContainsFunc(terms, func(f Filter) bool { return !f(row) }) }
}

func (p *filterParser) term() Filter {
	if p.accept("(") {
		inner := p.anyOf()
		p.expect(")")
		return inner
	}
	name := p.next()
	if function, ok := filterFunctions[name]; ok {
		p.expect("(")
		field := p.field(p.next())
		p.expect(",")
		part := p.literal()
		p.expect(")")
		return func(row Price) bool { return function(row.Field(field), part) }
	}
	field := p.field(name)
	negated := p.accept("ne")
	if !negated {
		p.expect("eq")
	}
	value := p.literal()
	return func(row Price) bool { return (row.Field(field) == value) != negated }
}

func (p *filterParser) field(name string) string {
	if filterFields[name] == "" {
		p.fail(name, "a field")
	}
	return filterFields[name]
}

func (p *filterParser) literal() string {
	token := p.next()
	if len(token) < 2 || token[0] != '\'' {
		p.fail(token, "a value in single quotes")
		return ""
	}
	return strings.ReplaceAll(token[1:len(token)-1], "''", "'")
}

func (p *filterParser) next() string {
	if len(p.tokens) == 0 {
		return ""
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

func (p *filterParser) accept(token string) bool {
	found := len(p.tokens) > 0 && p.tokens[0] == token
	if found {
		p.next()
	}
	return found
}

func (p *filterParser) expect(token string) {
	if got := p.next(); got != token {
		p.fail(got, fmt.Sprintf("%q", token))
	}
}

func (p *filterParser) fail(got, want string) {
	if p.err == nil {
		p.err = fmt.Errorf("the filter has %q where %s should be", got, want)
	}
	p.tokens = nil
}
