package copier

import (
	"crypto/aes"
	"crypto/cipher"
)

// checksum stands for a block's data.
type checksum [16]byte

// checksumKey is random for each copy, so that nobody who writes to a volume can aim for a collision.
type checksumKey [16]byte

// summer computes AES-GMAC, which processors do several times faster than SHA-256. The nonce is fixed,
// since equal data must give equal sums, and no sum is shown to anyone who lacks the key.
type summer struct{ mac cipher.AEAD }

var nonce [12]byte

func newSummer(key checksumKey) (summer, error) {
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return summer{}, err
	}
	mac, err := cipher.NewGCM(block)
	return summer{mac}, err
}

func (s summer) sum(data []byte) checksum { return checksum(s.mac.Seal(nil, nonce[:], nil, data)) }
