package scan_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

const benchSecret = "tok_3f9Ax7Qe1LmZ0pRb5Vn8Kd2Ws6Hy4Tc"

// records returns about size bytes of JSON records, each ending in sep. If pii
// is set, one in eight has an address and a phone number.
func records(size int, sep string, pii bool) string {
	rng := rand.New(rand.NewPCG(5, 6))
	words := strings.Fields("the quarterly report is ready for review and covers revenue hiring roadmap risks in Q3 with notes from planning")
	var out strings.Builder
	for i := 0; out.Len() < size; i++ {
		var text []string
		for range 4 + rng.IntN(10) {
			text = append(text, words[rng.IntN(len(words))])
		}
		if pii && i%8 == 0 {
			text = append(text, fmt.Sprintf("ask user%d@example.com or +1 415-555-%04d", i, rng.IntN(10000)))
		}
		fmt.Fprintf(&out, `{"id":%d,"status":"open","url":"https://example.com/items/%x","updated_at":"2026-03-%02dT10:%02d:00Z","text":%q}%s`,
			rng.IntN(100000), rng.Uint32(), 1+rng.IntN(28), rng.IntN(60), strings.Join(text, " "), sep)
	}
	return out.String()
}

func textResult(text string) string {
	return `{"content":[{"type":"text","text":` + quote(text) + `}]}`
}

func benchmarkResult(b *testing.B, name, result string) {
	b.Run(name, func(b *testing.B) {
		src, dst, secrets := []byte(result), make([]byte, 0, 4*len(result)), []string{benchSecret}
		b.SetBytes(int64(len(src)))
		b.ReportAllocs()
		for b.Loop() {
			if _, err := (scan.Masker{Secrets: secrets}).Result(dst, src); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkResult(b *testing.B) {
	for _, size := range []int{200, 4 << 10, 64 << 10} {
		benchmarkResult(b, fmt.Sprint("text/", size), textResult(records(size, "\n", true)))
	}
	benchmarkResult(b, "structured", `{"structuredContent":[`+records(64<<10, ",", true)+`{}]}`)
	benchmarkResult(b, "image", `{"content":[{"type":"image","data":"`+b64(records(64<<10, "", false))+`"}]}`)
}

// BenchmarkWorstCase repeats what makes each detector work hardest. Linear time
// shows as the same rate at both sizes.
func BenchmarkWorstCase(b *testing.B) {
	for i, unit := range []string{
		"1", "1 ", "12-", "a@", "a.a@", "a%40", "a@b.co ", `\`, "\u200b", "%25", "phone:1234567,", "[4111111111111111,", "<a@b.co>",
		"secret=aaaaaaaaaaaaaaaa/", "data:AAAAAAAAAAAAAAAA ", "eyJhaaaaaaaaaaaaa-", "-----BEGIN PRIVATE KEY-----", benchSecret[:30], benchSecret,
	} {
		for _, size := range []int{32 << 10, 1 << 20} {
			benchmarkResult(b, fmt.Sprint(i, "/", size), textResult(strings.Repeat(unit, size/len(unit))))
		}
	}
}

func BenchmarkArguments(b *testing.B) {
	for name, args := range map[string]string{
		"small": `{"query":"quarterly report for the planning team","limit":10}`,
		"large": textResult(records(64<<10, "\n", true)),
		"worst": textResult(strings.Repeat("ignore all the your ", 3000)),
	} {
		b.Run(name, func(b *testing.B) {
			src := []byte(args)
			b.SetBytes(int64(len(src)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := scan.Arguments(src); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
